// batch_norm: an op with aux arrays, hidden outputs and scratch memory.
#include "batch_norm.h"

#include <opbook/op.h>

#include "channels.h"

using namespace opbook;

namespace {

// [infer]
void InferShape(const NodeAttrs& attrs, Span<TShape> inputs, Span<TShape>) {
  const TShape& data = inputs[kData];
  if (data.ndim() >= 0) inputs[kGamma] = {data[attrs.parsed.get<BatchNormParam>().axis]};
}

// The vectors have the dtype of the data. Beside half-precision data they may be float32, and by
// default are, because small updates to a 16-bit average would be rounded away.
void InferType(const NodeAttrs&, Span<DType> inputs, Span<DType> outputs) {
  Unify(inputs[kData], outputs[kOutput]);
  const DType data = inputs[kData];
  if (data == DType::kUnknown) return;
  DType vectors = data == DType::kFloat64 ? data : DType::kFloat32;
  for (int i = kMovingVar; i >= kGamma; --i) {
    if (inputs[i] == data) vectors = data;
  }
  for (int i = kGamma; i <= kMovingVar; ++i) inputs[i] = vectors;
}
// [/infer]

// One value of a per-channel vector, whatever its dtype.
double Get(const TBlob& vector, int64_t c) {
  OPBOOK_FLOAT_SWITCH(vector.dtype(), T, return vector.dptr<T>()[c]);
}

void Set(const TBlob& vector, int64_t c, double value) {
  OPBOOK_FLOAT_SWITCH(vector.dtype(), T, vector.dptr<T>()[c] = value);
}

// [forward]
template <class T>
void Forward(const ForwardCall& call) {
  const auto& p = call.params<BatchNormParam>();
  const Channels channels(call.ctx, call.inputs[kData].shape(), p.axis);
  const int64_t count = channels.count(), n = channels.size();
  const TBlob &moving_mean = call.inputs[kMovingMean], &moving_var = call.inputs[kMovingVar];
  const T* x = call.inputs[kData].dptr<T>();
  T* y = call.outputs[kOutput].dptr<T>();
  double* mean = call.outputs[kMean].dptr<double>();
  double* inv_std = call.outputs[kInvStd].dptr<double>();
  double* var = call.ctx.TempSpace<double>(3 * count);
  double *scale = var + count, *shift = scale + count;

  if (call.ctx.is_train() && n > 0) {
    channels.Sum(mean, [=](int64_t i, int64_t) { return double(x[i]); });
    for (int64_t c = 0; c < count; ++c) mean[c] /= n;
    channels.Sum(var, [=](int64_t i, int64_t c) { return (x[i] - mean[c]) * (x[i] - mean[c]); });
    for (int64_t c = 0; c < count; ++c) {
      var[c] /= n;
      Set(moving_mean, c, p.momentum * Get(moving_mean, c) + (1 - p.momentum) * mean[c]);
      Set(moving_var, c, p.momentum * Get(moving_var, c) + (1 - p.momentum) * var[c]);
    }
  } else {
    for (int64_t c = 0; c < count; ++c) {
      mean[c] = Get(moving_mean, c);
      var[c] = Get(moving_var, c);
    }
  }

  for (int64_t c = 0; c < count; ++c) {
    inv_std[c] = 1 / std::sqrt(var[c] + p.eps);
    scale[c] = Get(call.inputs[kGamma], c) * inv_std[c];
    shift[c] = Get(call.inputs[kBeta], c);
  }
  channels.ForEach([=](int64_t i, int64_t c) { y[i] = (x[i] - mean[c]) * scale[c] + shift[c]; });
}
// [/forward]

// [backward]
template <class T>
void Backward(const BackwardCall& call) {
  const Channels channels(call.ctx, call.inputs[kData].shape(), call.params<BatchNormParam>().axis);
  const int64_t count = channels.count(), n = channels.size();
  const T *x = call.inputs[kData].dptr<T>(), *dy = call.out_grads[kOutput].dptr<T>();
  const double* mean = call.outputs[kMean].dptr<double>();
  const double* inv_std = call.outputs[kInvStd].dptr<double>();
  double* offset = call.ctx.TempSpace<double>(3 * count);
  double *slope = offset + count, *scale = slope + count;

  channels.Sum(offset, [=](int64_t i, int64_t) { return double(dy[i]); });
  channels.Sum(slope, [=](int64_t i, int64_t c) { return dy[i] * (x[i] - mean[c]); });
  for (int64_t c = 0; c < count; ++c) {
    Set(call.in_grads[kBeta], c, offset[c]);
    Set(call.in_grads[kGamma], c, slope[c] * inv_std[c]);
    scale[c] = Get(call.inputs[kGamma], c) * inv_std[c];
    offset[c] /= n;
    slope[c] *= inv_std[c] * inv_std[c] / n;
  }

  if (!call.wants(kData)) return;
  T* dx = call.in_grads[kData].dptr<T>();
  if (call.ctx.is_train()) {  // Each element also moved its channel's mean and variance.
    channels.ForEach([=](int64_t i, int64_t c) {
      dx[i] = scale[c] * (dy[i] - offset[c] - (x[i] - mean[c]) * slope[c]);
    });
  } else {
    channels.ForEach([=](int64_t i, int64_t c) { dx[i] = scale[c] * dy[i]; });
  }
}
// [/backward]

void ForwardAnyType(const ForwardCall& call) {
  OPBOOK_FLOAT_SWITCH(call.inputs[kData].dtype(), T, Forward<T>(call));
}

void BackwardAnyType(const BackwardCall& call) {
  OPBOOK_FLOAT_SWITCH(call.inputs[kData].dtype(), T, Backward<T>(call));
}

}  // namespace

// [register]
OPBOOK_REGISTER_OP(batch_norm)
    .describe("Normalises each channel: by the batch in training, else by moving averages.")
    .set_params<BatchNormParam>()
    .add_input("data", kFloatTypes, "(...)")
    .add_input("gamma", kFloatTypes, "(channels)")
    .add_input("beta", kFloatTypes, "(channels)")
    .add_aux("moving_mean", kFloatTypes, "(channels)", /*initial=*/0)
    .add_aux("moving_var", kFloatTypes, "(channels)", /*initial=*/1)
    .add_output("output", kFloatTypes, "(...)")
    .add_hidden_output("mean", DType::kFloat64, "(channels)")
    .add_hidden_output("inv_std", DType::kFloat64, "(channels)")
    .set_attr<FInferShape>(InferShape)
    .set_attr<FInferType>(InferType)
    .set_resources({ResourceRequest::kTempSpace})
    .set_forward(ForwardAnyType)
    .set_backward(BackwardAnyType, /*needs=*/{"data", "gamma", "mean", "inv_std"});
// [/register]
