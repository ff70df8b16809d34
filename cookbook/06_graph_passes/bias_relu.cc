// bias_relu: two ops in one pass over memory. Its CUDA kernel is in bias_relu.cu.
#include <opbook/op.h>

using namespace opbook;

namespace {

// [op]
void Forward(const ForwardCall& call) {
  const int64_t width = call.inputs[1].Size(), rows = width ? call.inputs[0].Size() / width : 0;
  OPBOOK_FLOAT_SWITCH(call.inputs[0].dtype(), T, {
    const T *x = call.inputs[0].dptr<T>(), *bias = call.inputs[1].dptr<T>();
    T* y = call.outputs[0].dptr<T>();
    call.ctx.ParallelFor(rows, kGrain / (width + 1), [=](int64_t begin, int64_t end) {
      for (int64_t at = begin * width; at < end * width; at += width) {
        for (int64_t j = 0; j < width; ++j) {
          const auto sum = x[at + j] + bias[j];
          y[at + j] = sum < 0 ? 0 : sum;  // NaN stays NaN.
        }
      }
    });
  });
}

// The slope of relu can be read from its output, so nothing else is kept.
OPBOOK_FORMULA(Passed, [](auto y, auto dy) { return y <= 0 ? 0 : dy; });
OPBOOK_REGISTER_OP(_where_positive).elementwise({"y", "dy"}, Passed{});

OPBOOK_REGISTER_OP(bias_relu)
    .describe("max(data + bias, 0), with one bias for each place along the last axis.")
    .add_input("data", kFloatTypes, "(..., width)")
    .add_input("bias", kFloatTypes, "(width)")
    .add_output("output", kFloatTypes, "(..., width)")
    .set_forward(Forward)
    .set_attr<FGradient>([](const Node& node, Span<const NodeEntry> dy) {
      const NodeEntry dx = node.MakeNode("_where_positive", {node.outputs[0], dy[0]});
      return NodeEntries{dx, node.MakeNode("sum_like", {dx, node.inputs[1]})};
    });
// [/op]

}  // namespace
