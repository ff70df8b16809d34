#include <opbook/op.h>

using namespace opbook;

static void Forward(const ForwardCall& call) {
  const double* x = call.inputs[0].dptr<double>();
  double* y = call.outputs[0].dptr<double>();
  call.ctx.ForEach(call.inputs[0].Size(), [=](int64_t i) { y[i] = std::cbrt(x[i]); });
}

// The slope is 1 / (3 y^2), so the input need not be kept.
static void Backward(const BackwardCall& call) {
  const double* y = call.outputs[0].dptr<double>();
  const double* dy = call.out_grads[0].dptr<double>();
  double* dx = call.in_grads[0].dptr<double>();
  call.ctx.ForEach(call.inputs[0].Size(), [=](int64_t i) { dx[i] = dy[i] / (3 * y[i] * y[i]); });
}

OPBOOK_REGISTER_OP(cube_root)
    .add_input("data", DType::kFloat64, "(...)")
    .add_output("root", DType::kFloat64, "(...)")
    .set_forward(Forward)
    .set_backward(Backward, /*needs=*/{"root"});
