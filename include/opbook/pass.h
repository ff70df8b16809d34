// Graph passes and partitioners, which a library registers beside its ops.
#ifndef OPBOOK_PASS_H_
#define OPBOOK_PASS_H_

#include <opbook/registry.h>

#include <optional>
#include <string>
#include <vector>

// Symbol.apply("name") finds it.
#define OPBOOK_REGISTER_PASS(name) \
  [[maybe_unused]] static const auto opbook_pass_##name = ::opbook::PassBuilder("_pass_" #name)

// Symbol.partition("name") finds it.
#define OPBOOK_REGISTER_PARTITIONER(name)                        \
  [[maybe_unused]] static const auto opbook_partitioner_##name = \
      ::opbook::PartitionerBuilder("_partitioner_" #name)

namespace opbook {

// One output of one node. The default stands for an absent input.
struct GraphEntry {
  int node = -1, output = 0;
  explicit operator bool() const { return node >= 0; }
  bool operator==(GraphEntry other) const { return node == other.node && output == other.output; }
  bool operator!=(GraphEntry other) const { return !(*this == other); }
};

// A node as it was when it was asked for. A variable or a constant has no op, and one output.
struct GraphNode {
  int id;
  std::string name, op, library;
  std::vector<GraphEntry> inputs;  // aux arrays last
  std::vector<std::string> input_names, param_names;
  std::vector<Value> params;
  // Those of the visible outputs, as far as inference knows them.
  std::vector<TShape> shapes;
  std::vector<DType> dtypes;
  std::optional<bool> train;  // what the call pinned
  bool has_effects;           // so it may not be duplicated, dropped or reordered

  GraphEntry output(int index = 0) const { return {id, index}; }
  // None if the op has no such parameter.
  Value param(const std::string& wanted) const;
};

// A copy of the caller's graph. A node that nothing uses any more goes by itself.
class Graph {
 public:
  Graph(OpbookPassArgs* args, OpbookError* error) : args_(args), error_(error) {}

  // The struct from set_options, filled in and validated.
  template <class Options>
  const Options& options() const {
    return static_cast<const NodeAttrs*>(args_->options->parsed)->parsed.get<Options>();
  }

  // The numbers of the nodes that have an op, in the order of running.
  std::vector<int> nodes() const;
  GraphNode node(int id) const;
  // The variables, and the results.
  std::vector<GraphEntry> inputs() const;
  std::vector<GraphEntry> outputs() const;
  // The node of each use of a value. Being a result of the graph is a use, by -1.
  std::vector<int> users(GraphEntry value) const;
  TShape shape(GraphEntry value) const { return node(value.node).shapes.at(value.output); }
  DType dtype(GraphEntry value) const { return node(value.node).dtypes.at(value.output); }
  // A constant attribute of a node's op; None if it has none.
  Value attribute(int id, const char* name) const;

  // Makes a node of `op`, from this library, or else built in, or else any. Gives its first output.
  GraphEntry MakeNode(const char* op, const std::vector<GraphEntry>& arguments,
                      std::initializer_list<NamedValue> params = {});
  // Makes every use of `from` a use of `to`. New nodes may themselves use `from`.
  void Replace(GraphEntry from, GraphEntry to);
  // It is an error if the pass ends while something still uses the node.
  void Remove(int id);

 private:
  std::vector<GraphEntry> List(int which, GraphEntry of) const;

  OpbookPassArgs* args_;
  OpbookError* error_;
};

namespace detail {

void SetPass(OpDraft* op, void (*rewrite)(Graph&));
void SetPass(OpDraft* op, bool (*supports)(const Graph&, const GraphNode&));
void SetPass(OpDraft* op, bool (*accepts)(const Graph&));

}  // namespace detail

// What OPBOOK_REGISTER_PASS gives.
class PassBuilder {
 public:
  explicit PassBuilder(const char* name) : op_(detail::NewOp(name)) {}

  // A struct that is declared as an op's parameters are.
  template <class Options>
  PassBuilder set_options() const {
    detail::SetParams(op_, detail::ParamStructOf<Options>());
    return *this;
  }
  PassBuilder set_body(void (*body)(Graph& graph)) const {
    detail::SetPass(op_, body);
    return *this;
  }

 private:
  detail::OpDraft* op_;
};

// What OPBOOK_REGISTER_PARTITIONER gives. Only set_supports is required.
class PartitionerBuilder {
 public:
  explicit PartitionerBuilder(const char* name) : op_(detail::NewOp(name)) {}

  template <class Options>
  PartitionerBuilder set_options() const {
    detail::SetParams(op_, detail::ParamStructOf<Options>());
    return *this;
  }
  // Whether the node may be in a group. One that has effects is never offered.
  PartitionerBuilder set_supports(bool (*supports)(const Graph& graph,
                                                   const GraphNode& node)) const {
    detail::SetPass(op_, supports);
    return *this;
  }
  // Whether to take this group, which is given as a graph of its own.
  PartitionerBuilder set_accepts(bool (*accepts)(const Graph& body)) const {
    detail::SetPass(op_, accepts);
    return *this;
  }
  // Rewrites a group into what will run: usually one node, of the library's own op, on its inputs.
  PartitionerBuilder set_compile(void (*compile)(Graph& body)) const {
    detail::SetPass(op_, compile);
    return *this;
  }
  // Each group will have only one node whose outputs are used outside.
  PartitionerBuilder set_single_output() const {
    detail::SetAttr({op_, "TSingleOutput", nullptr}, true);
    return *this;
  }

 private:
  detail::OpDraft* op_;
};

}  // namespace opbook

#endif  // OPBOOK_PASS_H_
