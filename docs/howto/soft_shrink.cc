// The compiled half of the page "From a Python prototype to a compiled kernel".
#include <opbook/op.h>

using namespace opbook;

// [kernel]
struct ShrinkParam {
  double threshold;
  OPBOOK_DECLARE_PARAMETER(ShrinkParam) { OPBOOK_DECLARE_FIELD(threshold); }
};

OPBOOK_FORMULA(Shrink,
               [](const auto& p, auto x) { return x - min(max(x, -p.threshold), p.threshold); });

OPBOOK_REGISTER_OP(shrink_kernel).set_params<ShrinkParam>().elementwise({"data"}, Shrink{});
// [/kernel]

// [calls]
static void Denoise(const ForwardCall& call) {
  const double threshold = call.ctx.CallFunction("noise_level", call.inputs[0]).real();
  call.ctx.CallOp("soft_shrink", {call.inputs[0]}, {call.outputs[0]}, {{"threshold", threshold}});
}

OPBOOK_REGISTER_OP(denoise).set_forward(Denoise);
// [/calls]
