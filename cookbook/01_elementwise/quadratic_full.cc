// quadratic in the third form: the full model, with every duty spelled out.
#include <opbook/op.h>

#include "quadratic_param.h"

using namespace opbook;

namespace {

// [infer]
void InferShape(const NodeAttrs&, Span<TShape> inputs, Span<TShape> outputs) {
  Unify(inputs[0], outputs[0]);
}

void InferType(const NodeAttrs&, Span<DType> inputs, Span<DType> outputs) {
  Unify(inputs[0], outputs[0]);
}
// [/infer]

// [compute]
void Compute(const NodeAttrs& attrs, const OpContext& ctx, Blobs inputs, Reqs req, Blobs outputs) {
  const auto& p = attrs.parsed.get<QuadraticParam>();
  const OpReqType mode = req[0];
  if (mode == kNullOp) return;
  OPBOOK_FLOAT_SWITCH(inputs[0].dtype(), T, {
    const ComputeType<T> a = p.a, b = p.b, c = p.c;
    const T* x = inputs[0].dptr<T>();
    T* y = outputs[0].dptr<T>();
    ctx.ForEach(inputs[0].Size(),
                [=](int64_t i) { Assign(y[i], mode, (a * x[i] + b) * x[i] + c); });
  });
}
// [/compute]

// [gradient]
// dx = dy * (2a*x + b), and 2a*x + b is itself a quadratic.
NodeEntries Gradient(const Node& node, Span<const NodeEntry> out_grads) {
  const auto& p = node.attrs.parsed.get<QuadraticParam>();
  const NodeEntry slope =
      node.MakeNode("quadratic_full", {node.inputs[0]}, {{"b", 2 * p.a}, {"c", p.b}});
  return {node.MakeNode("multiply", {out_grads[0], slope})};
}
// [/gradient]

// [register]
std::vector<std::string> InputNames(const NodeAttrs&) { return {"data"}; }
std::vector<std::pair<int, int>> InplaceOption(const NodeAttrs&) { return {{0, 0}}; }

OPBOOK_REGISTER_OP(quadratic_full)
    .describe("a*x^2 + b*x + c, in the full model.")
    .set_params<QuadraticParam>()
    .set_dtypes(kFloatTypes)
    .set_attr<FListInputNames>(InputNames)
    .set_attr<FInferShape>(InferShape)
    .set_attr<FInferType>(InferType)
    .set_attr<FCompute>(Compute, "cpu")
    .set_attr<THandlesReq>(true)
    .set_attr<FInplaceOption>(InplaceOption)
    .set_attr<FGradient>(Gradient);
// [/register]

}  // namespace
