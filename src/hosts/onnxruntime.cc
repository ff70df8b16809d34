// What ONNX Runtime's register_custom_ops_library loads. It is the same for every op library: it
// offers the ops of the file that has its own name, in the folder opbook_runtime beside it.
#include "onnxruntime.h"

#include <dlfcn.h>

#include <filesystem>
#include <fstream>

using namespace opbook::onnx;

namespace {

constexpr uint32_t kApiVersion = 16;  // The first in which a kernel can return an error.

template <class Body>
OrtStatus* Attempt(const Body& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    return api->CreateStatus(ORT_INVALID_ARGUMENT, error.what());
  }
}

// An op takes any number of tensors, of any dtypes. The runtime checks them, with better messages.
struct CustomOp : OrtCustomOp {
  std::string library, name;

  CustomOp(std::string library_name, std::string op)
      : OrtCustomOp{}, library(std::move(library_name)), name(std::move(op)) {
    using Op = const OrtCustomOp*;
    version = kApiVersion;
    GetName = [](Op op) { return static_cast<const CustomOp*>(op)->name.c_str(); };
    GetExecutionProviderType = [](Op) { return "CPUExecutionProvider"; };
    GetInputTypeCount = GetOutputTypeCount = [](Op) { return size_t{1}; };
    GetInputType =
        GetOutputType = [](Op, size_t) { return ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED; };
    GetInputCharacteristic =
        GetOutputCharacteristic = [](Op, size_t) { return INPUT_OUTPUT_VARIADIC; };
    GetInputMemoryType = [](Op, size_t) { return OrtMemTypeDefault; };
    GetVariadicInputHomogeneity = GetVariadicOutputHomogeneity = [](Op) { return 0; };
    GetVariadicInputMinArity = [](Op) { return 0; };
    GetVariadicOutputMinArity = [](Op) { return 1; };
    CreateKernelV2 = [](Op op, const OrtApi*, const OrtKernelInfo* info, void** kernel) {
      const auto& self = *static_cast<const CustomOp*>(op);
      return Attempt([&] { *kernel = new Kernel(self.library, self.name, {info}); });
    };
    KernelComputeV2 = [](void* kernel, OrtKernelContext* context) {
      return Attempt([&] { static_cast<Kernel*>(kernel)->Compute(context); });
    };
    KernelDestroy = [](void* kernel) { delete static_cast<Kernel*>(kernel); };
  }
};

// There is a domain for each name of the library, so that a model cannot run another's op by
// mistake. None is ever freed, since a session may outlive its options.
std::vector<OrtCustomOpDomain*> LoadDomains() {
  Dl_info self{};
  dladdr(&api, &self);
  const auto file = std::filesystem::absolute(self.dli_fname);
  const std::string path = file.parent_path() / "opbook_runtime" / file.filename();
  Check(opbook_load(path.c_str(), path.c_str()));
  void* table = dlsym(dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD), "opbook_library");
  const OpbookLibrary& library = *reinterpret_cast<decltype(&opbook_library)>(table)();
  std::vector<OrtCustomOpDomain*> domains;
  std::ifstream names(path + ".names");
  for (std::string name; std::getline(names, name);) {
    Check(api->CreateCustomOpDomain(("opbook." + name).c_str(), &domains.emplace_back()));
    for (int i = 0; i < library.num_ops; ++i) {
      const char* op = library.ops[i]->name;
      if (op[0] != '_') Check(api->CustomOpDomain_Add(domains.back(), new CustomOp(path, op)));
    }
  }
  if (domains.empty()) throw std::runtime_error("opbook: cannot read " + path + ".names");
  return domains;
}

}  // namespace

extern "C" OPBOOK_EXPORT OrtStatus* RegisterCustomOps(OrtSessionOptions* options,
                                                      const OrtApiBase* base) {
  static const bool is_new_enough = (api = base->GetApi(kApiVersion));
  if (!is_new_enough) {
    return base->GetApi(1)->CreateStatus(ORT_FAIL, "opbook needs ONNX Runtime 1.16 or later");
  }
  return Attempt([&] {
    static const std::vector<OrtCustomOpDomain*> domains = LoadDomains();
    for (OrtCustomOpDomain* domain : domains) Check(api->AddCustomOpDomain(options, domain));
  });
}
