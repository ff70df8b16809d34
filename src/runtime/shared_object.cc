#include "shared_object.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <map>
#include <mutex>
#include <string_view>

#include "error.h"
#include "isa.h"

#if defined(__linux__)
#include <elf.h>
#endif

namespace opbook::runtime {
namespace {

class MappedFile {
 public:
  MappedFile(const std::string& path, const std::string& shown) {
    const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) Fail(OPBOOK_ERROR_LOAD, "cannot open ", shown, ": ", std::strerror(errno));
    struct stat status{};
    if (fstat(file, &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0) {
      void* start = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
      if (start != MAP_FAILED) bytes = {static_cast<char*>(start), size_t(status.st_size)};
    }
    inode = status.st_ino;
    close(file);
  }
  MappedFile(const MappedFile&) = delete;
  ~MappedFile() {
    if (!bytes.empty()) munmap(const_cast<char*>(bytes.data()), bytes.size());
  }

  std::string_view bytes;  // empty unless this is a regular file
  ino_t inode;
};

// The system's loader maps a truncated file without complaint, and crashes on touching its end.
void CheckIsWhole([[maybe_unused]] std::string_view bytes,
                  [[maybe_unused]] const std::string& shown) {
#if defined(__linux__)
  if (bytes.substr(0, SELFMAG) != ELFMAG) {
    Fail(OPBOOK_ERROR_LOAD, shown, " is not an op library: it is not a shared library at all. ",
         "Sources go to opbook.build");
  }
  const auto need = [&](uint64_t offset, uint64_t size) {
    if (offset > bytes.size() || size > bytes.size() - offset) {
      Fail(OPBOOK_ERROR_LOAD, shown, " is truncated: it ends after ", bytes.size(),
           " bytes. Copy or build it again");
    }
  };
  Elf64_Ehdr header;
  need(0, sizeof header);
  std::memcpy(&header, bytes.data(), sizeof header);
  if (header.e_ident[EI_CLASS] != ELFCLASS64) return;  // The loader refuses this by itself.
  need(header.e_shoff, uint64_t{header.e_shnum} * header.e_shentsize);
  need(header.e_phoff, uint64_t{header.e_phnum} * sizeof(Elf64_Phdr));
  for (int i = 0; i < header.e_phnum; ++i) {
    Elf64_Phdr segment;
    std::memcpy(&segment, bytes.data() + header.e_phoff + i * sizeof segment, sizeof segment);
    need(segment.p_offset, segment.p_filesz);
  }
#endif
}

// The loader takes a path that it has seen for the library that it saw there. A new file at an old
// path is therefore opened under a new spelling: "dir/./name", then "dir/././name".
std::string FreshSpelling(const std::string& path, ino_t inode) {
  static std::mutex mutex;
  static auto& seen = *new std::map<std::string, std::map<ino_t, size_t>>();
  const std::lock_guard lock(mutex);
  const std::filesystem::path whole = std::filesystem::absolute(path);
  auto& files = seen[whole.string()];
  const size_t number = files.emplace(inode, files.size()).first->second;
  std::string spelling = whole.parent_path().string() + "/";
  for (size_t i = 0; i < number; ++i) spelling += "./";
  return spelling + whole.filename().string();
}

}  // namespace

const OpbookLibrary& OpenLibrary(const std::string& path, const std::string& shown) {
  const auto fail_no_entry = [&] {
    Fail(OPBOOK_ERROR_LOAD, shown, " is not an op library: it does not export opbook_library(). ",
         "Build one with opbook.build");
  };
  const MappedFile file(path, shown);
  CheckIsWhole(file.bytes, shown);
  if (file.bytes.find("opbook_library") == std::string_view::npos) fail_no_entry();
  if (const char* missing = MissingIsa(file.bytes)) {
    Fail(OPBOOK_ERROR_LOAD, shown, " needs the ", missing, " instruction set, but this CPU offers ",
         CpuIsa(), ". Build it again on this machine");
  }

  void* handle = dlopen(FreshSpelling(path, file.inode).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!handle) Fail(OPBOOK_ERROR_LOAD, "cannot load ", shown, ": ", dlerror());
  const auto entry = reinterpret_cast<decltype(&opbook_library)>(dlsym(handle, "opbook_library"));
  if (!entry) fail_no_entry();
  const OpbookLibrary* table = entry();
  if (table && table->abi_version > OPBOOK_ABI_VERSION) {
    Fail(OPBOOK_ERROR_LOAD, shown, " was built for ABI version ", table->abi_version,
         ", but this opbook reads up to version ", OPBOOK_ABI_VERSION,
         ". Upgrade opbook, or build the library again with this one");
  }
  if (!table || table->abi_version < 1 || table->size < sizeof *table) {
    Fail(OPBOOK_ERROR_LOAD, shown, ": opbook_library() must return a table with `size` and ",
         "`abi_version` set");
  }
  return *table;
}

std::string RuntimeFolder() {
  Dl_info info{};
  dladdr(reinterpret_cast<void*>(&RuntimeFolder), &info);
  return std::filesystem::path(info.dli_fname ? info.dli_fname : "").parent_path().string();
}

}  // namespace opbook::runtime
