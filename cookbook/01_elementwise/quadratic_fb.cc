// quadratic in the second form: a forward and a backward function, which only ever write.
#include <opbook/op.h>

#include "quadratic_param.h"

using namespace opbook;

namespace {

// [kernels]
void Forward(const ForwardCall& call) {
  const auto& p = call.params<QuadraticParam>();
  OPBOOK_FLOAT_SWITCH(call.inputs[0].dtype(), T, {
    const ComputeType<T> a = p.a, b = p.b, c = p.c;
    const T* x = call.inputs[0].dptr<T>();
    T* y = call.outputs[0].dptr<T>();
    call.ctx.ForEach(
        call.inputs[0].Size(), OPBOOK_LAMBDA(int64_t i) { y[i] = (a * x[i] + b) * x[i] + c; });
  });
}

void Backward(const BackwardCall& call) {
  const auto& p = call.params<QuadraticParam>();
  OPBOOK_FLOAT_SWITCH(call.inputs[0].dtype(), T, {
    const ComputeType<T> a = p.a, b = p.b;
    const T* x = call.inputs[0].dptr<T>();
    const T* dy = call.out_grads[0].dptr<T>();
    T* dx = call.in_grads[0].dptr<T>();
    call.ctx.ForEach(
        call.inputs[0].Size(), OPBOOK_LAMBDA(int64_t i) { dx[i] = dy[i] * (2 * a * x[i] + b); });
  });
}
// [/kernels]

}  // namespace

// [register]
OPBOOK_REGISTER_OP(quadratic_fb)
    .describe("a*x^2 + b*x + c, from a forward and a backward function.")
    .set_params<QuadraticParam>()
    .add_input("data", kFloatTypes, "(...)")
    .add_output("output", kFloatTypes, "(...)")
    .set_forward(Forward, kAllDevices)
    .set_backward(Backward, /*needs=*/{"data"}, kAllDevices);
// [/register]
