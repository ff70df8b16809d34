#include <opbook/op.h>

using namespace opbook;

// Backward has forward's key, so the same call draws the same numbers again.
static void DropHalf(const OpContext& ctx, const TBlob& from, const TBlob& to) {
  const RandomStream random = ctx.Random();
  const bool is_train = ctx.is_train();
  const double* x = from.dptr<double>();
  double* y = to.dptr<double>();
  ctx.ForEach(from.Size(),
              [=](int64_t i) { y[i] = is_train ? 2 * (random.Uniform(i) >= 0.5f) * x[i] : x[i]; });
}

OPBOOK_REGISTER_OP(maskless_dropout)
    .set_dtypes(DType::kFloat64)
    .set_resources({ResourceRequest::kRandom})
    .set_forward([](auto& call) { DropHalf(call.ctx, call.inputs[0], call.outputs[0]); })
    .set_backward([](auto& call) { DropHalf(call.ctx, call.out_grads[0], call.in_grads[0]); }, {});
