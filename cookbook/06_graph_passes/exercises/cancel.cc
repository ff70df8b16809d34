#include <opbook/op.h>

using namespace opbook;

static bool IsNegative(const GraphNode& node) {
  return node.library == "opbook" && node.op == "negative";
}

OPBOOK_REGISTER_PASS(cancel).set_body([](Graph& graph) {
  for (const int id : graph.nodes()) {
    const GraphNode outer = graph.node(id);
    if (!IsNegative(outer)) continue;
    const GraphNode inner = graph.node(outer.inputs[0].node);
    if (IsNegative(inner)) graph.Replace(outer.output(), inner.inputs[0]);
  }
});
