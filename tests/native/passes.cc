// Passes and partitioners, good and bad.
#include <opbook/op.h>

using namespace opbook;

struct SwapOptions {
  std::string from, to;
  OPBOOK_DECLARE_PARAMETER(SwapOptions) {
    OPBOOK_DECLARE_FIELD(from);
    OPBOOK_DECLARE_FIELD(to).set_default("tanh");
  }
};

OPBOOK_REGISTER_PASS(swap).set_options<SwapOptions>().set_body([](Graph& graph) {
  const auto& options = graph.options<SwapOptions>();
  for (const int id : graph.nodes()) {
    const GraphNode node = graph.node(id);
    if (node.op != options.from) continue;
    graph.Replace(node.output(), graph.MakeNode(options.to.c_str(), node.inputs));
    graph.Remove(id);
  }
});

// Tells what it sees of the first output, in an error.
OPBOOK_REGISTER_PASS(tell).set_body([](Graph& graph) {
  const GraphNode node = graph.node(graph.outputs()[0].node),
                  input = graph.node(graph.inputs()[0].node);
  OPBOOK_CHECK(false, node.name, " ", node.library, "::", node.op, "(", node.input_names[0], "=",
               input.name, input.op, ") ", node.shapes[0], " ", node.dtypes[0], " ",
               node.param("scalar").real(), " ", int{node.param("other").is_none()},
               int{node.train == true}, int{node.has_effects}, " ", graph.users(node.output())[0],
               " ", graph.attribute(node.id, "TFormulaSource").text());
});

OPBOOK_REGISTER_PASS(dangle).set_body([](Graph& graph) { graph.Remove(graph.nodes()[0]); });
OPBOOK_REGISTER_PASS(loop).set_body([](Graph& graph) {
  graph.Replace(graph.inputs()[0], graph.outputs()[0]);
});
OPBOOK_REGISTER_PASS(stray).set_body([](Graph& graph) { graph.node(12345); });
OPBOOK_REGISTER_PASS(no_output).set_body([](Graph& graph) { graph.users({graph.nodes()[0], 7}); });
OPBOOK_REGISTER_PASS(no_body);

OPBOOK_FORMULA(Decay, [](auto x) { return exp(-x); });
OPBOOK_REGISTER_OP(decay).elementwise({"data"}, Decay{});

// Takes exp(-x), and nothing else.
OPBOOK_REGISTER_PARTITIONER(decays)
    .set_single_output()
    .set_supports([](const Graph&, const GraphNode& node) {
      return node.op == "exp" || node.op == "negative";
    })
    .set_accepts([](const Graph& body) {
      const std::vector<int> nodes = body.nodes();
      return nodes.size() == 2 && body.node(nodes[0]).op == "negative" &&
             body.node(nodes[1]).op == "exp";
    })
    .set_compile([](Graph& body) {
      body.Replace(body.outputs()[0], body.MakeNode("decay", body.inputs()));
    });
