#include <opbook/op.h>

#include <algorithm>

using namespace opbook;

struct RmsNormParam {
  double eps;
  OPBOOK_DECLARE_PARAMETER(RmsNormParam) {
    OPBOOK_DECLARE_FIELD(eps).set_default(1e-6).set_lower_bound(0);
  }
};

// [forward]
template <class T>
static void Forward(const ForwardCall& call) {
  using C = ComputeType<T>;  // float, if T is float16 or bfloat16
  const T *data = call.inputs[0].dptr<T>(), *weight = call.inputs[1].dptr<T>();
  const T* bias = call.inputs[2].absent() ? nullptr : call.inputs[2].dptr<T>();
  T* output = call.outputs[0].dptr<T>();
  double* inv_rms = call.outputs[1].dptr<double>();
  const int64_t width = call.inputs[1].Size();
  const double eps = call.params<RmsNormParam>().eps;
  call.ctx.ParallelFor(call.outputs[1].Size(), kGrain / (width + 1), [=](auto begin, auto end) {
    for (int64_t row = begin; row < end; ++row) {
      const T* x = data + row * width;
      double total = 0;  // never T: a long sum needs more digits than its terms
      for (int64_t j = 0; j < width; ++j) total += double(x[j]) * x[j];
      const C scale = inv_rms[row] = 1 / std::sqrt(total / width + eps);
      for (int64_t j = 0; j < width; ++j) {
        output[row * width + j] = x[j] * scale * weight[j] + (bias ? C(bias[j]) : 0);
      }
    }
  });
}
// [/forward]

// [backward]
template <class T>
static void Backward(const BackwardCall& call) {
  const T *data = call.inputs[0].dptr<T>(), *weight = call.inputs[1].dptr<T>();
  const double* inv_rms = call.outputs[1].dptr<double>();
  const int64_t width = call.inputs[1].Size(), rows = call.outputs[1].Size();
  double *d_weight = call.ctx.TempSpace<double>(2 * width), *d_bias = d_weight + width;
  std::fill_n(d_weight, 2 * width, 0);
  for (int64_t row = 0; row < rows; ++row) {
    const T *x = data + row * width, *dy = call.out_grads[0].dptr<T>() + row * width;
    T* dx = call.in_grads[0].dptr<T>() + row * width;
    const double scale = inv_rms[row];
    double along = 0;
    for (int64_t j = 0; j < width; ++j) along += double(dy[j]) * weight[j] * x[j];
    for (int64_t j = 0; j < width; ++j) {
      dx[j] = scale * (double(dy[j]) * weight[j] - x[j] * scale * scale * along / width);
      d_weight[j] += dy[j] * (x[j] * scale);
      d_bias[j] += dy[j];
    }
  }
  std::copy_n(d_weight, width, call.in_grads[1].dptr<T>());
  if (call.wants(2)) std::copy_n(d_bias, width, call.in_grads[2].dptr<T>());
}
// [/backward]

// [register]
OPBOOK_REGISTER_OP(rms_norm)
    .describe("Divides each row by its root mean square, then scales it and adds a bias.")
    .set_params<RmsNormParam>()
    .add_input("data", kFloatTypes, "(..., d)")
    .add_input("weight", kFloatTypes, "(d)")
    .add_optional_input("bias", kFloatTypes, "(d)")
    .add_output("output", kFloatTypes, "(..., d)")
    .add_hidden_output("inv_rms", DType::kFloat64, "(...)")
    .set_resources({ResourceRequest::kTempSpace})
    .set_forward([](auto& c) { OPBOOK_FLOAT_SWITCH(c.inputs[0].dtype(), T, Forward<T>(c)); })
    .set_backward([](auto& c) { OPBOOK_FLOAT_SWITCH(c.inputs[0].dtype(), T, Backward<T>(c)); },
                  /*needs=*/{"data", "weight", "inv_rms"});
// [/register]
