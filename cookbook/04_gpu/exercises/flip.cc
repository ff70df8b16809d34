#include <opbook/op.h>

using namespace opbook;

static void Flip(const OpContext& ctx, const TBlob& from, const TBlob& to) {
  const int64_t width = from.size(-1);
  OPBOOK_FLOAT_SWITCH(from.dtype(), T, {
    const T* x = from.dptr<T>();
    T* y = to.dptr<T>();
    ctx.ForEach(
        from.Size(), OPBOOK_LAMBDA(int64_t i) { y[i] = x[i + width - 1 - 2 * (i % width)]; });
  });
}

OPBOOK_REGISTER_OP(flip)
    .add_input("data", kFloatTypes, "(..., width)")
    .add_output("output", kFloatTypes, "(..., width)")
    .set_forward([](auto& call) { Flip(call.ctx, call.inputs[0], call.outputs[0]); }, kAllDevices)
    .set_backward([](auto& call) { Flip(call.ctx, call.out_grads[0], call.in_grads[0]); }, {},
                  kAllDevices);
