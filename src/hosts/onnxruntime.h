// One node of an ONNX model, run through opbook's C API. Errors are exceptions here.
// docs/reference/formats.md describes a node, and opbook/_hosts/torch/onnx.py makes one.
#pragma once

#include <onnxruntime_c_api.h>
#include <opbook/runtime.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <memory>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace opbook::onnx {

constexpr int64_t kFormat = 1;
constexpr OpbookTensor kAbsent{nullptr, {}, OPBOOK_ABSENT, {}, nullptr, nullptr, 0, nullptr};

// In the order of opbook's codes.
constexpr ONNXTensorElementDataType kTypes[] = {
    ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL,      ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16,     ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64,     ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16,    ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64,    ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16,  ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE,    ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E4M3FN,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E5M2};

inline const OrtApi* api = nullptr;

inline void Check(int status) {
  if (status != OPBOOK_OK) throw std::runtime_error(opbook_last_error());
}

inline void Check(OrtStatus* status) {
  if (!status) return;
  const std::string message = api->GetErrorMessage(status);
  api->ReleaseStatus(status);
  throw std::runtime_error(message);
}

inline size_t Bytes(const OpbookTensor& tensor) {
  size_t bytes = tensor.dtype.bits / 8;
  for (int axis = 0; axis < tensor.ndim; ++axis) bytes *= tensor.shape[axis];
  return bytes;
}

inline void Copy(const OpbookTensor& source, const OpbookTensor& target) {
  std::copy_n(static_cast<char*>(source.data), Bytes(source), static_cast<char*>(target.data));
}

// A node's attributes.
struct Attributes {
  const OrtKernelInfo* info;

  int64_t Integer(const char* name, int64_t otherwise) const {
    int64_t value = otherwise;
    api->ReleaseStatus(api->KernelInfoGetAttribute_int64(info, name, &value));
    return value;
  }

  std::optional<std::string> Text(const std::string& name) const {
    size_t size = 0;
    if (OrtStatus* missing = api->KernelInfoGetAttribute_string(info, name.c_str(), 0, &size)) {
      api->ReleaseStatus(missing);
      return std::nullopt;
    }
    std::vector<char> text(size + 1);
    Check(api->KernelInfoGetAttribute_string(info, name.c_str(), text.data(), &size));
    return text.data();
  }
};

// The tensors of one run of a node.
class Run {
 public:
  Run(OrtKernelContext* context, const std::string& op) : context_(context), op_(op) {}

  OpbookTensor Input(size_t index) {
    const OrtValue* value = nullptr;
    Check(api->KernelContext_GetInput(context_, index, &value));
    return Describe(const_cast<OrtValue*>(value));
  }

  OpbookTensor Output(size_t index, const OpbookTensor& like) {
    OrtValue* value = nullptr;
    Check(api->KernelContext_GetOutput(context_, index, like.shape, like.ndim, &value));
    const OpbookTensor output = Describe(value);
    const int made = opbook_dtype(like.dtype), declared = opbook_dtype(output.dtype);
    if (made != declared) {
      throw std::runtime_error(op_ + ": output " + std::to_string(index) + " must be declared " +
                               opbook_dtype_name(made) + "; got " + opbook_dtype_name(declared));
    }
    return output;
  }

  // Returns a copy, which the op may change.
  OpbookTensor Duplicate(const OpbookTensor& tensor) {
    OpbookTensor copy = tensor;
    copy.data = copies_.emplace_back(Bytes(tensor)).data();
    Copy(tensor, copy);
    return copy;
  }

 private:
  OpbookTensor Describe(OrtValue* value) {
    if (!value) throw std::runtime_error(op_ + ": the node lacks an input or an output");
    OrtTensorTypeAndShapeInfo* info = nullptr;
    Check(api->GetTensorTypeAndShape(value, &info));
    const std::shared_ptr<void> owner(info, api->ReleaseTensorTypeAndShapeInfo);
    ONNXTensorElementDataType type{};
    size_t ndim = 0;
    Check(api->GetTensorElementType(info, &type));
    Check(api->GetDimensionsCount(info, &ndim));
    const auto* known = std::find(std::begin(kTypes), std::end(kTypes), type);
    if (known == std::end(kTypes) || ndim > OPBOOK_MAX_NDIM) {
      throw std::runtime_error(op_ + ": a tensor has too many axes, or a dtype that opbook lacks");
    }
    int64_t* shape = shapes_.emplace_back(ndim).data();
    Check(api->GetDimensions(info, shape, ndim));
    void* data = nullptr;
    Check(api->GetTensorMutableData(value, &data));
    return {data,
            {OPBOOK_DEVICE_CPU, 0},
            static_cast<int32_t>(ndim),
            opbook_data_type(known - kTypes),
            shape,
            nullptr,
            0,
            nullptr};
  }

  OrtKernelContext* context_;
  const std::string& op_;
  std::vector<std::vector<int64_t>> shapes_;
  std::vector<std::vector<char>> copies_;
};

// One node of a model. ONNX Runtime may run it from several threads at once.
class Kernel {
 public:
  Kernel(const std::string& library, const std::string& op, Attributes attributes)
      : op_(op),
        roles_(attributes.Text("inputs").value_or("")),
        size_of_(attributes.Integer("size_of", -1)),
        axis_(attributes.Integer("axis", 0)) {
    if (const int64_t format = attributes.Integer("format", 0); format != kFormat) {
      Refuse("a node must have format 1; got " + std::to_string(format));
    }
    std::deque<std::string> texts;
    std::vector<OpbookNamedValue> params;
    std::istringstream names(attributes.Text("params").value_or(""));
    for (std::string name; names >> name;) {
      OpbookValue& value =
          params.emplace_back(OpbookNamedValue{texts.emplace_back(name).c_str(), {}}).value;
      if (const auto text = attributes.Text("param_" + name)) {
        value.kind = OPBOOK_VALUE_STRING;
        value.as.string = texts.emplace_back(*text).c_str();
      }
    }
    OpbookHandle* made = nullptr;
    Check(opbook_handle_create((library + "::" + op).c_str(), params.data(), params.size(),
                               roles_.size(), &made));
    handle_.reset(made, opbook_handle_free);
    Check(opbook_handle_traits(made, &traits_));
    if (node().num_inputs != static_cast<int>(roles_.size())) {
      Refuse("takes " + std::to_string(node().num_inputs) +
             " inputs; the model was exported with " + std::to_string(roles_.size()));
    }
  }

  void Compute(OrtKernelContext* context) const {
    Run run(context, op_);
    size_t next_input = 0, next_output = node().num_visible_outputs;
    std::vector<OpbookTensor> given;
    for (const char role : roles_) given.push_back(role == '-' ? kAbsent : run.Input(next_input++));
    uint64_t key = 0;
    if (traits_.is_random) {
      const OpbookTensor tensor = run.Input(next_input);
      if (Bytes(tensor) != sizeof key) Refuse("the last input must be the key, one int64");
      std::memcpy(&key, tensor.data, sizeof key);
    }

    // The op must not change ONNX Runtime's inputs, so it is given copies of those that it may.
    std::vector<OpbookTensor> inputs = given;
    for (const int32_t* i = traits_.aux; i < traits_.aux + traits_.num_aux; ++i) {
      if (roles_[*i] == 'w' && size_of_ < 0) {
        Copy(given[*i], inputs[*i] = run.Output(next_output++, given[*i]));
      } else if (roles_[*i] != '-') {
        inputs[*i] = run.Duplicate(given[*i]);
      }
    }
    const std::vector<OpbookTensor> outputs = AllocateOutputs(run, inputs);
    const OpbookCall call{
        sizeof call,   nullptr,        node().num_inputs, node().num_visible_outputs,
        inputs.data(), outputs.data(), nullptr,           /*is_train=*/0,
        &key,          nullptr};
    OpbookResult* result = nullptr;
    Check(opbook_forward(handle_.get(), &call, &result));
    const std::shared_ptr<OpbookResult> owner(result, opbook_result_free);
    for (const int32_t* i = traits_.aux; i < traits_.aux + traits_.num_aux; ++i) {
      const auto* before = static_cast<char*>(given[*i].data);
      if (roles_[*i] != 'r') continue;
      if (!std::equal(before, before + Bytes(given[*i]), static_cast<char*>(inputs[*i].data))) {
        Refuse("changed " + std::string(node().input_names[*i]) + ", which ONNX cannot keep");
      }
    }

    const OpbookTensor* made = opbook_result_outputs(result);
    if (size_of_ >= 0) return GiveSize(run, made);
    for (int i = 0; i < node().num_visible_outputs; ++i) {
      if (outputs[i].ndim == OPBOOK_ABSENT) Copy(made[i], run.Output(i, made[i]));
    }
  }

 private:
  const OpbookNode& node() const { return *opbook_handle_node(handle_.get()); }

  [[noreturn]] void Refuse(const std::string& why) const {
    throw std::runtime_error(op_ + ": " + why);
  }

  // An output whose size depends on the data is left absent, for the runtime to allocate.
  std::vector<OpbookTensor> AllocateOutputs(Run& run,
                                            const std::vector<OpbookTensor>& inputs) const {
    std::vector<OpbookShape> shapes;
    std::vector<int32_t> dtypes;
    for (const OpbookTensor& input : inputs) {
      std::copy_n(input.shape, std::max(input.ndim, 0),
                  shapes.emplace_back(OpbookShape{input.ndim, {}}).dims);
      dtypes.push_back(input.ndim == OPBOOK_ABSENT ? OPBOOK_ABSENT : opbook_dtype(input.dtype));
    }
    const size_t first = inputs.size();
    shapes.resize(first + node().num_outputs, {OPBOOK_UNKNOWN, {}});
    dtypes.resize(shapes.size(), OPBOOK_UNKNOWN);
    Check(opbook_infer_dtypes(handle_.get(), dtypes.data(), dtypes.data() + first));
    Check(opbook_infer_shapes(handle_.get(), shapes.data(), shapes.data() + first));
    std::vector<OpbookTensor> outputs(node().num_visible_outputs, kAbsent);
    for (size_t i = 0; i < outputs.size() && size_of_ < 0; ++i) {
      const auto& [ndim, dims] = shapes[first + i];
      if (ndim < 0 || dtypes[first + i] < 0 || std::count(dims, dims + ndim, OPBOOK_UNKNOWN))
        continue;
      outputs[i] = run.Output(i, {nullptr,
                                  {},
                                  static_cast<int32_t>(ndim),
                                  opbook_data_type(dtypes[first + i]),
                                  dims,
                                  nullptr,
                                  0,
                                  nullptr});
    }
    return outputs;
  }

  void GiveSize(Run& run, const OpbookTensor* made) const {
    if (size_of_ >= node().num_visible_outputs || axis_ < 0 || axis_ >= made[size_of_].ndim) {
      Refuse("size_of and axis must name an axis of an output");
    }
    const OpbookTensor scalar{nullptr, {},      0, opbook_data_type(OPBOOK_INT64),
                              &axis_,  nullptr, 0, nullptr};
    *static_cast<int64_t*>(run.Output(0, scalar).data) = made[size_of_].shape[axis_];
  }

  std::string op_, roles_;
  int64_t size_of_, axis_;
  std::shared_ptr<OpbookHandle> handle_;
  OpbookTraits traits_{sizeof traits_, 0, nullptr, 0, 0};
};

}  // namespace opbook::onnx
