// What MXNet's extension interface means in terms of opbook's C API. Errors are exceptions here.
#pragma once

#include <opbook/runtime.h>

#include <memory>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

namespace opbook::mxnet {

inline void Check(int status) {
  if (status != OPBOOK_OK) throw std::runtime_error(opbook_last_error());
}

struct Attrs {
  const char* const* keys;
  const char* const* values;
  int count;
};

// An op with the parameters of one of MXNet's nodes. `train` and `num_args` are ours.
class Node {
 public:
  Node(const OpbookOp& op, Attrs attrs);

  const OpbookHandle* handle() const { return handle_.get(); }
  const OpbookNode& abi() const { return *opbook_handle_node(handle()); }
  const OpbookTraits& traits() const { return traits_; }
  bool train() const { return train_; }
  // Those that MXNet passes. The inputs after them are absent.
  int num_inputs() const { return num_inputs_; }
  int num_outputs() const { return abi().num_visible_outputs; }

  // Each takes MXNet's inputs and then its outputs, and fills in what follows.
  void InferShapes(std::vector<std::vector<unsigned>>& shapes) const;
  void InferTypes(std::vector<int>& types) const;

  [[noreturn]] void Refuse(const std::string& why) const {
    throw std::runtime_error(name_ + ": " + why);
  }

 private:
  std::string name_;
  std::shared_ptr<OpbookHandle> handle_;
  OpbookTraits traits_{sizeof traits_, 0, nullptr, 0, 0};
  bool train_ = false;
  int num_inputs_ = -1;
};

OpbookTensor Describe(void* data, int type, int ndim, const int64_t* shape);

// MXNet keeps one for each imperative call, and one for each node of an executor.
class Operator {
 public:
  explicit Operator(Node node);

  void Forward(std::vector<OpbookTensor> inputs, std::vector<OpbookTensor> outputs,
               std::mt19937& random);
  // `given` holds the outputs' gradients, then the inputs, then the outputs.
  void Backward(const std::vector<OpbookTensor>& given, std::vector<OpbookTensor> input_grads);

 private:
  Node node_;
  std::shared_ptr<OpbookState> state_;
  std::shared_ptr<OpbookResult> result_;
  std::vector<bool> is_scalar_;  // for each output, which MXNet then holds with shape (1,)
};

}  // namespace opbook::mxnet
