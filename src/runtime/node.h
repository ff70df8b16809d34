// An op together with validated parameters. A node never changes, so calls and threads share it.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "signature.h"

namespace opbook::runtime {

using NamedValues = std::vector<std::pair<std::string, Value>>;

// The outputs that one set of input shapes and dtypes leads to.
struct Layout {
  struct Output {
    OpbookShape shape;  // stays partly unknown if it depends on the data
    int dtype;
    bool known;
  };
  std::vector<int64_t> inputs;  // the rank, dtype and sizes of each
  std::vector<Output> outputs;
  std::shared_ptr<const Layout> original;  // of a copy: tensors may still point into its sizes
};

class Node : private OpbookNode, public std::enable_shared_from_this<Node> {
 public:
  // `num_inputs` matters only to an op that takes a list.
  static std::shared_ptr<const Node> Create(const Op& op, const NamedValues& given, int num_inputs);
  // A node with parameters and `parsed` only. Mirror gives it the arrays of another.
  static std::shared_ptr<const Node> CreateView(const Op& op, const NamedValues& given);
  void Mirror(const OpbookNode& other) const;
  // Reports now whatever mistakes in an op's declarations can be found without parameters.
  static void CheckDeclarations(const Op& op);

  Node(const Node&) = delete;
  ~Node();

  // The node of the op that the runtime built around this one's FBackward.
  std::shared_ptr<const Node> Backward() const;

  const Op& op() const { return op_; }
  const std::string& name() const { return op_.name; }
  const Signature& signature() const { return *signature_; }
  int num_inputs() const { return static_cast<int>(signature_->inputs.size()); }
  int num_outputs() const { return static_cast<int>(signature_->outputs.size()); }
  // For a node made by Backward, the node that it was made from; otherwise null.
  const Node* forward() const { return forward_.get(); }
  const std::vector<Value>& values() const { return forward_ ? forward_->values_ : values_; }
  // What the op's callbacks are given.
  const OpbookNode* abi() const { return forward_ ? forward_.get() : this; }

  // Runs inference on the inputs of a call, unless they are like those of the last one.
  std::shared_ptr<const Layout> LayoutFor(const OpbookTensor* inputs) const;
  void ForgetLayout() const;

 private:
  explicit Node(const Op& op);
  static const char* ParamText(const OpbookNode* self, int32_t index) noexcept;
  void Parse();

  const Op& op_;
  std::vector<Value> values_;
  std::vector<OpbookValue> views_;
  std::vector<const char*> names_;
  void (*destroy_parsed_)(void*) = nullptr;
  std::shared_ptr<const Signature> signature_;
  std::shared_ptr<const Node> forward_;

  mutable std::mutex mutex_;
  mutable std::vector<std::string> texts_;
  mutable std::shared_ptr<const Layout> last_layout_;
};

}  // namespace opbook::runtime
