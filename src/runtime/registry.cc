#include "registry.h"

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <mutex>
#include <utility>

#include "error.h"
#include "isa.h"
#include "node.h"
#include "shared_object.h"

namespace opbook::runtime {
namespace {

constexpr const char* kBuiltinName = "opbook";

struct Registry {
  std::mutex mutex;
  // By name, and by whether a front end defined it: "fused.py" does not replace "fused.cc".
  std::map<std::pair<std::string, bool>, Library*> current;
  std::map<std::tuple<const OpbookLibrary*, std::string, std::string>, Library*> loaded;
};

std::atomic<uint64_t> version{0};

Registry& TheRegistry() {
  static auto* registry = new Registry();
  return *registry;
}

std::string StemOf(const std::string& path) {
  std::string stem = std::filesystem::path(path).filename().string();
  stem = stem.substr(0, stem.find('.'));
  return stem.size() > 3 && stem.compare(0, 3, "lib") == 0 ? stem.substr(3) : stem;
}

void CheckName(const std::string& name) {
  if (name.empty() || name == kBuiltinName || name.find("::") != std::string::npos) {
    Fail(OPBOOK_ERROR_VALUE, "a library's name must not be empty, hold '::', or be '", kBuiltinName,
         "'; got '", name, "'. Pass name= to choose another");
  }
}

Library* ReadTable(const OpbookLibrary& table, const std::string& name, const std::string& path) {
  if (table.error) Fail(OPBOOK_ERROR_LOAD, table.error);
  if (table.num_ops <= 0) Fail(OPBOOK_ERROR_LOAD, "it registers no op; see OPBOOK_REGISTER_OP");
  auto library = std::make_unique<Library>(Library{name, path, {}, {}});
  std::vector<std::unique_ptr<Op>> ops;
  for (int i = 0; i < table.num_ops; ++i) {
    Op& op = *ops.emplace_back(Op::Copy(*table.ops[i]));
    op.library = library.get();
    op.Finish();
    if (!library->ops.emplace(op.name, &op).second) {
      Fail(OPBOOK_ERROR_LOAD, "op '", op.name, "' is registered twice");
    }
    Node::CheckDeclarations(op);
  }
  for (auto& op : ops) static_cast<void>(op.release());
  return library.release();
}

const Library& Load(const std::string& path, const std::string& name, const std::string& shown,
                    const std::string& variant, bool is_listed) {
  const OpbookLibrary& table = OpenLibrary(path, shown);
  Registry& registry = TheRegistry();
  const std::lock_guard lock(registry.mutex);
  Library*& library = registry.loaded[{&table, name, variant}];
  try {
    if (!library) library = ReadTable(table, name, path);
  } catch (const Error& error) {
    Fail(OPBOOK_ERROR_LOAD, error.what(), " (while loading ", shown, ")");
  }
  if (!is_listed) return *library;
  if (std::exchange(registry.current[{name, false}], library) != library) ++version;
  library->removed.clear();
  return *library;
}

const Op* Lookup(const Library& library, const std::string& name) {
  const auto found = library.ops.find(name);
  return found == library.ops.end() ? nullptr : found->second;
}

}  // namespace

const Library& LoadLibrary(const std::string& path, std::string name, const std::string& shown,
                           const std::string& variant) {
  if (name.empty()) name = StemOf(path);
  CheckName(name);
  return Load(path, name, shown.empty() ? path : shown, variant, true);
}

const Library& LoadUnlisted(const std::string& path, const std::string& name) {
  return Load(path, name, path, "unlisted", false);
}

const Library& BuiltinLibrary(const std::string& folder) {
  static std::atomic<const Library*> library{nullptr};
  if (!library) {
    const std::string path = BestBuildOf((folder.empty() ? RuntimeFolder() : folder) + "/ops.so");
    library = &Load(path, kBuiltinName, path, "", true);
  }
  return *library;
}

const Op& DefineOp(const std::string& module, std::unique_ptr<Op> op) {
  CheckName(module);
  Registry& registry = TheRegistry();
  const std::lock_guard lock(registry.mutex);
  Library*& library = registry.current[{module, true}];
  if (!library) library = new Library{module, "", {}, {}};
  op->library = library;
  op->Finish();
  const Op* defined = op.release();
  library->removed.erase(defined->name);
  ++version;
  return *(library->ops[defined->name] = defined);
}

const Op& KeepUnlisted(const std::string& library, std::unique_ptr<Op> op) {
  op->library = new Library{library, "", {}, {}};
  op->Finish();
  return *op.release();
}

const Op& ReplaceOp(const Op& old, std::unique_ptr<Op> op) {
  const std::lock_guard lock(TheRegistry().mutex);
  op->library = old.library;
  op->Finish();
  auto& ops = const_cast<Library*>(old.library)->ops;
  if (const auto found = ops.find(old.name); found != ops.end() && found->second == &old)
    found->second = op.get();
  ++version;
  return *op.release();
}

void RemoveOp(const Op& op) {
  const std::lock_guard lock(TheRegistry().mutex);
  if (Lookup(*op.library, op.name) == &op)
    const_cast<Library*>(op.library)->removed.insert(op.name);
  ++version;
}

uint64_t RegistryVersion() { return version.load(std::memory_order_relaxed); }

std::vector<const Op*> AllOps() {
  Registry& registry = TheRegistry();
  const std::lock_guard lock(registry.mutex);
  std::vector<const Op*> ops;
  for (const auto& [key, library] : registry.current) {
    for (const auto& [name, op] : library->ops) {
      if (!library->removed.count(name)) ops.push_back(op);
    }
  }
  return ops;
}

const Op& FindOp(const std::string& full_name) {
  BuiltinLibrary();
  const size_t colons = full_name.rfind("::");
  const bool qualified = colons != std::string::npos;
  const std::string wanted = qualified ? full_name.substr(0, colons) : "";
  const std::string name = qualified ? full_name.substr(colons + 2) : full_name;

  Registry& registry = TheRegistry();
  const std::lock_guard lock(registry.mutex);
  std::vector<const Op*> found;
  std::vector<std::string> libraries, names, choices;
  for (const auto& [key, library] : registry.current) {
    libraries.push_back(library->name);
    if (qualified && library->name != wanted) continue;
    const Op* op = Lookup(*library, name);
    if (op && !library->removed.count(name)) found.push_back(op);
  }
  const auto is_builtin = [](const Op* op) { return op->library->name == kBuiltinName; };
  if (found.size() > 1)
    found.erase(std::remove_if(found.begin(), found.end(), is_builtin), found.end());
  if (found.size() == 1) return *found[0];
  for (const Op* op : found) {
    choices.push_back(Str("'", op->FullName(), "'", op->library->path.empty() ? " (Python)" : ""));
  }
  if (!found.empty()) {
    Fail(OPBOOK_ERROR_LOOKUP, "op name '", full_name, "' is ambiguous: say ",
         Join(choices, " or "));
  }
  for (const auto& [key, library] : registry.current) {
    for (const auto& [known, op] : library->ops) {
      if (!library->removed.count(known)) names.push_back(qualified ? op->FullName() : known);
    }
  }
  Fail(OPBOOK_ERROR_LOOKUP, "no op is named '", full_name, "'.", Suggest(full_name, names),
       " Libraries loaded: ", Join(libraries));
}

const Op& FindGradientOp(const Op& from, const std::string& name) {
  if (name.find("::") != std::string::npos) return FindOp(name);
  const Library& builtin = BuiltinLibrary();
  const std::lock_guard lock(TheRegistry().mutex);
  for (const Library* library : {from.library, &builtin}) {
    if (const Op* op = Lookup(*library, name)) return *op;
  }
  Fail(OPBOOK_ERROR_LOOKUP, from.name, ": FGradient makes a node of '", name,
       "', which is neither in library '", from.library->name, "' nor built in");
}

}  // namespace opbook::runtime
