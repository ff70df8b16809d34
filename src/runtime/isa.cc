#include "isa.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "error.h"

namespace opbook::runtime {
namespace {

// cmake/opbook-flags.json has the compiler flags of each level.
constexpr const char* kNames[] = {"baseline", "x86-64-v3", "x86-64-v4"};
constexpr int kLevels = 3;

int HardwareLevel() {
#if defined(__x86_64__) && defined(__GNUC__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("bmi2")) {
    return 0;
  }
  return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                 __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")
             ? 2
             : 1;
#else
  return 0;
#endif
}

int Level() {
  const char* limit = std::getenv("OPBOOK_MAX_ISA");
  if (!limit || !*limit) return HardwareLevel();
  for (int level = 0; level < kLevels; ++level) {
    if (std::string_view(limit) == kNames[level]) return std::min(level, HardwareLevel());
  }
  Fail(OPBOOK_ERROR_VALUE, "OPBOOK_MAX_ISA must be ", Join({kNames, kNames + kLevels}, " or "),
       "; got '", limit, "'");
}

}  // namespace

const char* CpuIsa() { return kNames[Level()]; }

const char* MissingIsa(std::string_view library) {
  for (int level = kLevels - 1; level > Level(); --level) {
    if (library.find(Str("opbook-isa=", kNames[level])) != library.npos) return kNames[level];
  }
  return nullptr;
}

std::string BestBuildOf(const std::string& path) {
  const std::filesystem::path file(path);
  const std::string name = file.filename().string();
  for (int level = Level(); level > 0; --level) {
    const auto build = file.parent_path() / Str(name.substr(0, name.find('.')), ".", kNames[level],
                                                file.extension().string());
    if (std::error_code ignored; std::filesystem::exists(build, ignored)) return build.string();
  }
  return path;
}

}  // namespace opbook::runtime
