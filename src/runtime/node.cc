#include "node.h"

#include <algorithm>
#include <cstring>

#include "error.h"
#include "infer.h"
#include "tensor.h"

namespace opbook::runtime {
namespace {

std::vector<Value> ValidateAll(const Op& op, const NamedValues& given) {
  std::vector<Value> values(op.params.size());
  std::vector<bool> seen(op.params.size());
  for (const auto& [name, value] : given) {
    size_t i = 0;
    while (i < seen.size() && op.params[i].keyword != name && op.params[i].name != name) ++i;
    if (i == seen.size()) {
      std::vector<std::string> keywords;
      for (const Param& param : op.params) keywords.push_back(param.keyword);
      Fail(OPBOOK_ERROR_TYPE, op.name, ": unknown parameter '", name, "'.", Suggest(name, keywords),
           keywords.empty() ? " The op has no parameters" : " Parameters: " + Join(keywords));
    }
    if (seen[i]) Fail(OPBOOK_ERROR_TYPE, op.name, ": parameter '", name, "' was given twice");
    seen[i] = true;
    values[i] = op.params[i].Validate(op.name, value);
  }
  for (size_t i = 0; i < seen.size(); ++i) {
    const Param& param = op.params[i];
    if (seen[i]) continue;
    if (!(param.flags & OPBOOK_PARAM_HAS_DEFAULT)) {
      Fail(OPBOOK_ERROR_TYPE, op.name, ": missing parameter '", param.keyword, "', which must be ",
           param.Expected());
    }
    values[i] = param.default_value;
  }
  return values;
}

int64_t TypeKey(const OpbookTensor& tensor) {
  uint32_t key;
  std::memcpy(&key, &tensor.dtype, sizeof key);
  return IsAbsent(tensor) ? 0 : key;
}

bool Matches(const Layout& layout, const OpbookTensor* inputs, int count) {
  const int64_t* key = layout.inputs.data();
  for (int i = 0; i < count; ++i) {
    if (*key++ != inputs[i].ndim || *key++ != TypeKey(inputs[i])) return false;
    for (int axis = 0; axis < inputs[i].ndim; ++axis) {
      if (*key++ != inputs[i].shape[axis]) return false;
    }
  }
  return true;
}

// A backward kernel trusts its forward's shapes, but a host may have swapped a saved array since.
void CheckAsForward(const Node& forward, const std::vector<OpbookShape>& all_shapes,
                    const std::vector<int32_t>& all_dtypes) {
  const int first = forward.signature().num_visible;
  const int end = first + forward.num_inputs() + forward.num_outputs();
  std::vector<OpbookShape> shapes(all_shapes.begin() + first, all_shapes.begin() + end);
  InferShapes(forward, shapes, {all_dtypes.begin() + first, all_dtypes.begin() + end});
}

std::shared_ptr<const Layout> InferLayout(const Node& node, const OpbookTensor* inputs) {
  const Signature& signature = node.signature();
  auto layout = std::make_shared<Layout>();
  std::vector<OpbookShape> shapes(node.num_inputs() + node.num_outputs(), {OPBOOK_UNKNOWN, {}});
  std::vector<int32_t> dtypes(shapes.size(), OPBOOK_UNKNOWN);
  for (int i = 0; i < node.num_inputs(); ++i) {
    const OpbookTensor& input = inputs[i];
    CheckDescription(node, signature.inputs[i].name, input);
    shapes[i] = ShapeOf(input);
    dtypes[i] = IsAbsent(input) ? OPBOOK_ABSENT : opbook_dtype(input.dtype);
    layout->inputs.insert(layout->inputs.end(), {input.ndim, TypeKey(input)});
    layout->inputs.insert(layout->inputs.end(), input.shape, input.shape + std::max(input.ndim, 0));
  }
  InferTypes(node, dtypes, shapes);
  InferShapes(node, shapes, dtypes);
  if (node.forward() && !node.op().has_front_end_kernel) {
    CheckAsForward(*node.forward(), shapes, dtypes);
  }
  for (int i = 0; i < node.num_outputs(); ++i) {
    const OpbookShape& shape = shapes[node.num_inputs() + i];
    const int dtype = dtypes[node.num_inputs() + i];
    if (dtype == OPBOOK_UNKNOWN) {
      Fail(OPBOOK_ERROR_TYPE, node.name(), ": the dtype of ", signature.outputs[i].name,
           " does not follow from the inputs. Declare it with an input's dtypes or with just one, ",
           "or set FInferType");
    }
    layout->outputs.push_back({shape, dtype, IsKnown(shape)});
  }
  return layout;
}

}  // namespace

Node::Node(const Op& op) : OpbookNode{}, op_(op) {
  size = sizeof(OpbookNode);
  OpbookNode::op = op.name.c_str();
  param_text = &ParamText;
}

Node::~Node() {
  if (destroy_parsed_) destroy_parsed_(parsed);
}

std::shared_ptr<const Node> Node::Create(const Op& op, const NamedValues& given, int num_inputs) {
  const std::shared_ptr<Node> node(new Node(op));
  node->values_ = ValidateAll(op, given);
  node->Parse();
  node->signature_ = std::atomic_load(&op.fixed_signature);
  if (!node->signature_) node->signature_ = Signature::Read(op, *node, num_inputs);
  node->signature_->Publish(*node);
  return node;
}

std::shared_ptr<const Node> Node::CreateView(const Op& op, const NamedValues& given) {
  const std::shared_ptr<Node> node(new Node(op));
  node->values_ = ValidateAll(op, given);
  node->Parse();
  return node;
}

// Only the first use writes, so threads that read the fields later do not race with it.
void Node::Mirror(const OpbookNode& other) const {
  const std::lock_guard lock(mutex_);
  auto& self = const_cast<OpbookNode&>(static_cast<const OpbookNode&>(*this));
  const auto update = [](auto& mine, auto theirs) {
    if (mine != theirs) mine = theirs;
  };
  update(self.num_inputs, other.num_inputs);
  update(self.num_outputs, other.num_outputs);
  update(self.num_visible_outputs, other.num_visible_outputs);
  update(self.input_names, other.input_names);
  update(self.output_names, other.output_names);
}

void Node::CheckDeclarations(const Op& op) {
  if (!Signature::IsFixed(op)) return;
  OpbookNode unused{};
  std::atomic_store(&op.fixed_signature, Signature::Read(op, unused, -1));
}

void Node::Parse() {
  for (size_t i = 0; i < values_.size(); ++i) {
    views_.push_back(values_[i].View());
    names_.push_back(op_.params[i].name.c_str());
  }
  num_params = static_cast<int32_t>(values_.size());
  params = views_.data();
  param_names = names_.data();
  if (const Attribute* parse = op_.Find("FParseParams")) {
    OpbookCreateArgs args{sizeof args, this, nullptr, nullptr, nullptr};
    Sink sink(name());
    sink.Check(parse->function(parse->closure, &args, &sink));
    parsed = args.object;
    destroy_parsed_ = args.destroy;
  }
}

const char* Node::ParamText(const OpbookNode* self, int32_t index) noexcept {
  const auto& node = *static_cast<const Node*>(self);
  try {
    const std::lock_guard lock(node.mutex_);
    node.texts_.reserve(node.values_.size());
    while (node.texts_.size() < node.values_.size()) {
      node.texts_.push_back(node.values_[node.texts_.size()].Text());
    }
    return node.texts_.at(index).c_str();
  } catch (const std::exception&) {
    return nullptr;
  }
}

std::shared_ptr<const Node> Node::Backward() const {
  const std::shared_ptr<Node> node(new Node(*op_.backward));
  node->forward_ = shared_from_this();
  node->signature_ = signature_->Backward();
  return node;
}

std::shared_ptr<const Layout> Node::LayoutFor(const OpbookTensor* inputs) const {
  {
    const std::lock_guard lock(mutex_);
    if (last_layout_ && Matches(*last_layout_, inputs, num_inputs())) return last_layout_;
  }
  std::shared_ptr<const Layout> layout = InferLayout(*this, inputs);
  const std::lock_guard lock(mutex_);
  return last_layout_ = std::move(layout);
}

void Node::ForgetLayout() const {
  const std::lock_guard lock(mutex_);
  last_layout_.reset();
}

}  // namespace opbook::runtime
