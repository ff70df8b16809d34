// A pass that folds an inference batch norm into the matmul before it, and the ops that it makes.
#include <opbook/op.h>

using namespace opbook;

namespace {

// [ops]
struct EpsParam {
  double eps;
  OPBOOK_DECLARE_PARAMETER(EpsParam) {
    OPBOOK_DECLARE_FIELD(eps).set_default(1e-3).set_lower_bound(0);
  }
};

OPBOOK_FORMULA(Scale,
               [](const auto& p, auto gamma, auto var) { return gamma / sqrt(var + p.eps); });
OPBOOK_REGISTER_OP(fold_scale)
    .describe("gamma / sqrt(var + eps).")
    .set_params<EpsParam>()
    .elementwise({"gamma", "var"}, Scale{});

OPBOOK_FORMULA(Shift, [](auto beta, auto mean, auto scale) { return beta - mean * scale; });
OPBOOK_REGISTER_OP(fold_shift)
    .describe("beta - mean * scale.")
    .elementwise({"beta", "mean", "scale"}, Shift{});

// It is `multiply`, but with shapes that inference can follow from the weight to the vectors.
OPBOOK_REGISTER_OP(scale_columns)
    .describe("Multiplies each column of weight by its scale.")
    .add_input("weight", kFloatTypes, "(rows, columns)")
    .add_input("scale", kFloatTypes, "(columns)")
    .add_output("output", kFloatTypes, "(rows, columns)")
    .set_forward(
        [](const ForwardCall& call) {
          call.ctx.CallOp("opbook::multiply", {call.inputs[0], call.inputs[1]}, {call.outputs[0]});
        },
        kAllDevices)
    .set_attr<FGradient>([](const Node& node, Span<const NodeEntry> dy) {
      const NodeEntry products = node.MakeNode("multiply", {dy[0], node.inputs[0]});
      return NodeEntries{node.MakeNode("scale_columns", {dy[0], node.inputs[1]}),
                         node.MakeNode("sum_like", {products, node.inputs[1]})};
    });
// [/ops]

// [match]
enum { kData, kGamma, kBeta, kMean, kVar };

bool IsInferenceBatchNorm(const GraphNode& node) {
  const std::vector<std::string> inputs{"data", "gamma", "beta", "moving_mean", "moving_var"};
  return node.op.find("batch_norm") != std::string::npos && node.input_names == inputs &&
         node.train == false;
}

bool CanFold(const Graph& graph, const GraphNode& norm, const GraphNode& product) {
  if (product.library != "opbook" || product.op != "matmul") return false;
  if (graph.users(product.output()).size() != 1) return false;  // Another use needs it as it is.
  // The channels must be the weight's columns. What inference does not know, we may not assume.
  const int64_t axis = norm.param("axis").integer(), last = product.shapes[0].ndim() - 1;
  if (graph.shape(product.inputs[1]).ndim() != 2 || !(axis == -1 || (last >= 0 && axis == last)))
    return false;
  for (const int i : {kMean, kVar}) {  // A node that trains may change these before this one runs.
    for (const int user : graph.users(norm.inputs[i])) {
      if (user >= 0 && graph.node(user).has_effects) return false;
    }
  }
  return graph.dtype(norm.inputs[kGamma]) == product.dtypes[0];
}
// [/match]

// [pass]
void FoldBatchNorm(Graph& graph) {
  for (const int id : graph.nodes()) {
    const GraphNode norm = graph.node(id);
    if (!IsInferenceBatchNorm(norm)) continue;
    const std::vector<GraphEntry>& in = norm.inputs;
    const GraphNode product = graph.node(in[kData].node);
    if (!CanFold(graph, norm, product)) continue;

    const GraphEntry scale =
        graph.MakeNode("fold_scale", {in[kGamma], in[kVar]}, {{"eps", norm.param("eps")}});
    const GraphEntry shift = graph.MakeNode("fold_shift", {in[kBeta], in[kMean], scale});
    const GraphEntry weight = graph.MakeNode("scale_columns", {product.inputs[1], scale});
    const GraphEntry scaled = graph.MakeNode("matmul", {product.inputs[0], weight});
    graph.Replace(norm.output(), graph.MakeNode("add", {scaled, shift}));
  }
}

OPBOOK_REGISTER_PASS(fold_batch_norm).set_body(FoldBatchNorm);
// [/pass]

}  // namespace
