// A Graph, over the functions of OpbookPassArgs.
#include <opbook/pass.h>

#include "support.h"

namespace opbook {
namespace {

OpbookGraphEntry Raw(GraphEntry entry) { return {entry.node, entry.output}; }

std::vector<int> NodesOf(const std::vector<GraphEntry>& entries) {
  std::vector<int> ids;
  for (const GraphEntry entry : entries) ids.push_back(entry.node);
  return ids;
}

void Rewrite(void* closure, OpbookPassArgs& args, OpbookError* error) {
  Graph graph(&args, error);
  detail::FromClosure<void (*)(Graph&)>(closure)(graph);
}

void Supports(void* closure, OpbookPassArgs& args, OpbookError* error) {
  const Graph graph(&args, error);
  args.answer = detail::FromClosure<bool (*)(const Graph&, const GraphNode&)>(closure)(
      graph, graph.node(args.subject));
}

void Accepts(void* closure, OpbookPassArgs& args, OpbookError* error) {
  args.answer = detail::FromClosure<bool (*)(const Graph&)>(closure)(Graph(&args, error));
}

}  // namespace

Value GraphNode::param(const std::string& wanted) const {
  for (size_t i = 0; i < params.size(); ++i) {
    if (param_names[i] == wanted) return params[i];
  }
  return {};
}

std::vector<GraphEntry> Graph::List(int which, GraphEntry of) const {
  const OpbookGraphEntry* items = nullptr;
  int32_t count = 0;
  detail::Check(args_->list(args_, which, Raw(of), &items, &count, error_));
  std::vector<GraphEntry> entries;
  for (int i = 0; i < count; ++i) entries.push_back({items[i].node, items[i].output});
  return entries;
}

std::vector<int> Graph::nodes() const { return NodesOf(List(OPBOOK_LIST_NODES, {})); }
std::vector<GraphEntry> Graph::inputs() const { return List(OPBOOK_LIST_INPUTS, {}); }
std::vector<GraphEntry> Graph::outputs() const { return List(OPBOOK_LIST_OUTPUTS, {}); }
std::vector<int> Graph::users(GraphEntry value) const {
  return NodesOf(List(OPBOOK_LIST_USERS, value));
}

GraphNode Graph::node(int id) const {
  const OpbookGraphNode* raw = nullptr;
  detail::Check(args_->describe(args_, id, &raw, error_));
  GraphNode node{};
  node.id = id;
  node.name = raw->name;
  node.op = raw->op;
  node.library = raw->library;
  for (int i = 0; i < raw->num_inputs; ++i) {
    node.inputs.push_back({raw->inputs[i].node, raw->inputs[i].output});
    node.input_names.push_back(raw->input_names[i]);
  }
  for (int i = 0; i < raw->num_params; ++i) {
    node.param_names.push_back(raw->params[i].name);
    node.params.push_back(detail::CopyValue(raw->params[i].value));
  }
  for (int i = 0; i < raw->num_outputs; ++i) {
    node.shapes.emplace_back(raw->shapes[i]);
    node.dtypes.push_back(static_cast<DType>(raw->dtypes[i]));
  }
  if (raw->train != OPBOOK_UNKNOWN) node.train = raw->train != 0;
  node.has_effects = raw->has_effects;
  return node;
}

Value Graph::attribute(int id, const char* name) const {
  OpbookValue value{};
  detail::Check(args_->attribute(args_, id, name, &value, error_));
  return detail::CopyValue(value);
}

GraphEntry Graph::MakeNode(const char* op, const std::vector<GraphEntry>& arguments,
                           std::initializer_list<NamedValue> params) {
  std::vector<OpbookGraphEntry> entries;
  std::vector<OpbookNamedValue> values;
  for (const GraphEntry entry : arguments) entries.push_back(Raw(entry));
  for (const NamedValue& param : params) values.push_back({param.name, param.value.detail_raw()});
  int32_t made = -1;
  detail::Check(args_->make_node(args_, op, entries.data(), static_cast<int32_t>(entries.size()),
                                 values.data(), static_cast<int32_t>(values.size()), &made,
                                 error_));
  return {made, 0};
}

void Graph::Replace(GraphEntry from, GraphEntry to) {
  detail::Check(args_->replace(args_, Raw(from), Raw(to), error_));
}

void Graph::Remove(int id) { detail::Check(args_->remove(args_, id, error_)); }

namespace detail {

void SetPass(OpDraft* op, void (*rewrite)(Graph&)) {
  op->Set("FGraphPass", nullptr, Guarded<OpbookPassArgs, Rewrite>, ToClosure(rewrite));
}

void SetPass(OpDraft* op, bool (*supports)(const Graph&, const GraphNode&)) {
  op->Set("FSupportsNode", nullptr, Guarded<OpbookPassArgs, Supports>, ToClosure(supports));
}

void SetPass(OpDraft* op, bool (*accepts)(const Graph&)) {
  op->Set("FAcceptsGroup", nullptr, Guarded<OpbookPassArgs, Accepts>, ToClosure(accepts));
}

}  // namespace detail
}  // namespace opbook
