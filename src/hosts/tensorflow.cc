// One TensorFlow op, OpbookRun, which serves every op. It is compiled on first use, against the C
// API of the TensorFlow that is installed. opbook/_hosts/tensorflow/kernel.py does a call's work.
#include <opbook/abi.h>
#include <tensorflow/c/kernels.h>
#include <tensorflow/c/ops.h>

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

namespace {

// In the order of opbook's codes.
constexpr TF_DataType kTypes[] = {TF_BOOL,   TF_INT8,          TF_INT16,      TF_INT32,
                                  TF_INT64,  TF_UINT8,         TF_UINT16,     TF_UINT32,
                                  TF_UINT64, TF_HALF,          TF_BFLOAT16,   TF_FLOAT,
                                  TF_DOUBLE, TF_FLOAT8_E4M3FN, TF_FLOAT8_E5M2};

struct Array {
  void* data;
  int32_t dtype, ndim;
  int64_t shape[OPBOOK_MAX_NDIM + 1];  // An abstract array has one more axis.
};

// One run of the kernel.
struct Call {
  TF_OpKernelContext* context;
  std::unique_ptr<TF_Status, void (*)(TF_Status*)> status{TF_NewStatus(), TF_DeleteStatus};
  std::vector<std::shared_ptr<TF_Tensor>> tensors{};

  bool ok() const { return TF_GetCode(status.get()) == TF_OK; }
  void Fail(const char* message) { TF_SetStatus(status.get(), TF_INVALID_ARGUMENT, message); }

  Array Input(int index) {
    TF_Tensor* tensor = nullptr;
    TF_GetInput(context, index, &tensor, status.get());
    if (!ok()) return {};
    tensors.emplace_back(tensor, TF_DeleteTensor);
    const auto* type = std::find(std::begin(kTypes), std::end(kTypes), TF_TensorType(tensor));
    Array array{TF_TensorData(tensor), static_cast<int32_t>(type - kTypes), TF_NumDims(tensor), {}};
    if (type == std::end(kTypes) || array.ndim > OPBOOK_MAX_NDIM + 1) {
      Fail("opbook: an input has too many axes, or a dtype that opbook lacks");
      return {};
    }
    for (int axis = 0; axis < array.ndim; ++axis) array.shape[axis] = TF_Dim(tensor, axis);
    return array;
  }
};

using Runner = void (*)(Call* call, const char* text, const Array* inputs, int count);
Runner run = nullptr;

void* Create(TF_OpKernelConstruction* construction) {
  Call call{nullptr};
  int32_t items = 0, length = 0;
  TF_OpKernelConstruction_GetAttrSize(construction, "call", &items, &length, call.status.get());
  auto* text = new std::string(std::max(length, 0), '\0');
  TF_OpKernelConstruction_GetAttrString(construction, "call", text->data(), text->size(),
                                        call.status.get());
  if (!call.ok()) TF_OpKernelConstruction_Failure(construction, call.status.get());
  return text;
}

void Compute(void* text, TF_OpKernelContext* context) {
  Call call{context};
  std::vector<Array> inputs;
  for (int i = 0; i < TF_NumInputs(context) && call.ok(); ++i) inputs.push_back(call.Input(i));
  if (call.ok()) run(&call, static_cast<std::string*>(text)->c_str(), inputs.data(), inputs.size());
  if (!call.ok()) TF_OpKernelContext_Failure(context, call.status.get());
}

void Destroy(void* text) { delete static_cast<std::string*>(text); }

// tf.load_op_library collects the ops that a library registers while it is being loaded.
[[maybe_unused]] const bool kIsRegistered = [] {
  Call call{nullptr};
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder("OpbookRun");
  TF_OpDefinitionBuilderAddInput(op, "operands: operand_types");
  TF_OpDefinitionBuilderAddOutput(op, "results: result_types");
  TF_OpDefinitionBuilderAddAttr(op, "call: string");
  TF_OpDefinitionBuilderAddAttr(op, "operand_types: list(type) >= 0");
  TF_OpDefinitionBuilderAddAttr(op, "result_types: list(type)");
  // The adapter gives each result its static shape as it makes the node.
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, TF_ShapeInferenceContextSetUnknownShape);
  TF_RegisterOpDefinition(op, call.status.get());
  TF_KernelBuilder* kernel = TF_NewKernelBuilder("OpbookRun", "CPU", Create, Compute, Destroy);
  TF_RegisterKernelBuilder("OpbookRun", kernel, call.status.get());
  return call.ok();
}();

}  // namespace

extern "C" {

OPBOOK_EXPORT void opbook_tensorflow_connect(Runner runner) { run = runner; }

OPBOOK_EXPORT void opbook_tensorflow_fail(Call* call, const char* message) { call->Fail(message); }

// Gives memory to a result, whose other fields are filled in. It returns 0 if the call has failed.
OPBOOK_EXPORT int opbook_tensorflow_allocate(Call* call, int index, Array* result) {
  const TF_DataType type = kTypes[result->dtype];
  if (index >= TF_NumOutputs(call->context) ||
      type != TF_ExpectedOutputDataType(call->context, index)) {
    call->Fail("opbook: this graph was made for another version of the op. Trace it again");
    return 0;
  }
  size_t bytes = TF_DataTypeSize(type);
  for (int axis = 0; axis < result->ndim; ++axis) bytes *= result->shape[axis];
  TF_Tensor* tensor = TF_AllocateOutput(call->context, index, type, result->shape, result->ndim,
                                        bytes, call->status.get());
  if (!call->ok()) return 0;
  call->tensors.emplace_back(tensor, TF_DeleteTensor);
  result->data = TF_TensorData(tensor);
  return 1;
}

}  // extern "C"
