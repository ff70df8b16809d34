// One op in each form, written against the first C++ headers: scale * data^2.
#include <opbook/op.h>

using namespace opbook;

struct Scale {
  double scale;
  OPBOOK_DECLARE_PARAMETER(Scale) { OPBOOK_DECLARE_FIELD(scale).set_default(1).set_range(0, 9); }
};

OPBOOK_FORMULA(Square, [](const auto& p, auto x) { return p.scale * x * x; });
OPBOOK_REGISTER_OP(first_form).set_params<Scale>().elementwise({"data"}, Square{});

OPBOOK_REGISTER_OP(second_form)
    .set_params<Scale>()
    .add_input("data", DType::kFloat64, "(...)")
    .add_output("output", DType::kFloat64, "(...)")
    .add_hidden_output("slope", DType::kFloat64, "(...)")
    .set_forward([](const ForwardCall& call) {
      const double *x = call.inputs[0].dptr<double>(), scale = call.params<Scale>().scale;
      double *y = call.outputs[0].dptr<double>(), *slope = call.outputs[1].dptr<double>();
      call.ctx.ForEach(call.inputs[0].Size(), [=](int64_t i) {
        y[i] = scale * x[i] * x[i];
        slope[i] = 2 * scale * x[i];
      });
    })
    .set_backward(
        [](const BackwardCall& call) {
          const double *dy = call.out_grads[0].dptr<double>(),
                       *slope = call.outputs[1].dptr<double>();
          double* dx = call.in_grads[0].dptr<double>();
          for (int64_t i = 0; i < call.in_grads[0].Size(); ++i) dx[i] = dy[i] * slope[i];
        },
        {"slope"});

OPBOOK_REGISTER_OP(third_form)
    .set_params<Scale>()
    .set_attr<THandlesReq>(true)
    .set_attr<FInferShape>([](const NodeAttrs&, Span<TShape> in, Span<TShape> out) {
      Unify(in[0], out[0]);
    })
    .set_attr<FCompute>([](const NodeAttrs& attrs, const OpContext&, Blobs in, Reqs req,
                           Blobs out) {
      OPBOOK_FLOAT_SWITCH(in[0].dtype(), T, {
        for (int64_t i = 0; i < in[0].Size(); ++i) {
          const ComputeType<T> x = in[0].dptr<T>()[i];
          Assign(out[0].dptr<T>()[i], req[0], attrs.parsed.get<Scale>().scale * x * x);
        }
      });
    })
    .set_attr<FGradient>([](const Node& node, Span<const NodeEntry> dy) {
      const double twice = 2 * node.attrs.parsed.get<Scale>().scale;
      const NodeEntry product = node.MakeNode("multiply", {dy[0], node.inputs[0]});
      return NodeEntries{node.MakeNode("multiply_scalar", {product}, {{"scalar", twice}})};
    });
