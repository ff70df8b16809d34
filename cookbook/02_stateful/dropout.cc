// dropout: an op with random numbers, a hidden mask, and two modes.
#include <opbook/op.h>

using namespace opbook;

namespace {

// [kernels]
struct DropoutParam {
  double p;
  OPBOOK_DECLARE_PARAMETER(DropoutParam) {
    OPBOOK_DECLARE_FIELD(p).set_default(0.5).set_range(0, 1).describe("The chance of a drop.");
  }
};

// Forward and backward are the same step: to = from * mask / (1 - p).
void ApplyMask(const ForwardCall& call, const TBlob& from, const TBlob& to) {
  const double p = call.ctx.is_train() ? call.params<DropoutParam>().p : 0;
  const uint8_t* mask = call.outputs[1].dptr<uint8_t>();
  OPBOOK_FLOAT_SWITCH(from.dtype(), T, {
    const ComputeType<T> scale = p < 1 ? 1 / (1 - p) : 0;
    const T* x = from.dptr<T>();
    T* y = to.dptr<T>();
    call.ctx.ForEach(from.Size(), OPBOOK_LAMBDA(int64_t i) { y[i] = x[i] * (mask[i] * scale); });
  });
}

void Forward(const ForwardCall& call) {
  uint8_t* mask = call.outputs[1].dptr<uint8_t>();
  const int64_t count = call.outputs[1].Size();
  if (call.ctx.is_train()) {
    const RandomStream random = call.ctx.Random();
    const float p = call.params<DropoutParam>().p;
    // mask[i] = random.Uniform(i) >= p, a run at a time, which is quicker.
    const int64_t run = call.ctx.is_cpu() ? 4096 : 4;
    const auto draw = OPBOOK_LAMBDA(int64_t r) {
      const int64_t begin = r * run, end = begin + run < count ? begin + run : count;
      random.EachUniform(begin, end, [=](int64_t i, float u) { mask[i] = u >= p; });
    };
    call.ctx.ForEach((count + run - 1) / run, draw, /*grain=*/1);
  } else {
    call.ctx.ForEach(count, OPBOOK_LAMBDA(int64_t i) { mask[i] = 1; });
  }
  ApplyMask(call, call.inputs[0], call.outputs[0]);
}

void Backward(const BackwardCall& call) { ApplyMask(call, call.out_grads[0], call.in_grads[0]); }
// [/kernels]

}  // namespace

// [register]
OPBOOK_REGISTER_OP(dropout)
    .describe("In training, zeroes each element with chance p and scales up the rest.")
    .set_params<DropoutParam>()
    .add_input("data", kFloatTypes, "(...)")
    .add_output("output", kFloatTypes, "(...)")
    .add_hidden_output("mask", DType::kUInt8, "(...)")
    .set_resources({ResourceRequest::kRandom})
    .set_attr<FInplaceOption>([](auto&) { return std::vector{std::pair(0, 0)}; })
    .set_forward(Forward, kAllDevices)
    .set_backward(Backward, /*needs=*/{"mask"}, kAllDevices);
// [/register]
