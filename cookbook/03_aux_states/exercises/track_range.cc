#include <opbook/op.h>

#include <algorithm>

using namespace opbook;

static void Forward(const ForwardCall& call) {
  const float* x = call.inputs[0].dptr<float>();
  const int64_t count = call.inputs[0].Size();
  float& largest = *call.inputs[1].dptr<float>();
  for (int64_t i = 0; call.ctx.is_train() && i < count; ++i)
    largest = std::max(largest, std::abs(x[i]));
  std::copy_n(x, count, call.outputs[0].dptr<float>());
}

OPBOOK_REGISTER_OP(track_range)
    .add_input("data", DType::kFloat32, "(...)")
    .add_aux("largest", DType::kFloat32, "()", /*initial=*/0)
    .add_output("output", DType::kFloat32, "(...)")
    .set_forward(Forward)
    .set_attr<FGradient>([](const Node&, Span<const NodeEntry> out_grads) {
      return NodeEntries{out_grads[0], /*largest=*/{}};
    });
