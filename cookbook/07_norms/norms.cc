// rms_norm and layer_norm: the ops, and their kernels for the CPU. kCenters tells them apart.
#include "norms.h"

#include <algorithm>

using namespace opbook;

namespace {

// [moments]
// The second pass finds the row in the cache, so it costs no traffic to memory.
template <bool kCenters, class T, class C = ComputeType<T>>
Moments<C> MomentsOf(const T* x, int64_t width, double eps) {
  const C mean = kCenters ? VectorSum<C>(width, [=](int64_t j) { return C(x[j]); }) / width : 0;
  const C squares = VectorSum<C>(width, [=](int64_t j) { return (x[j] - mean) * (x[j] - mean); });
  return {mean, 1 / std::sqrt(squares / width + C(eps))};
}
// [/moments]

template <bool kCenters, class T>
void Forward(const ForwardCall& call) {
  const Rows rows(call.inputs[0]);
  const int64_t width = rows.width;
  const T *input = call.inputs[0].dptr<T>(), *weight = call.inputs[1].dptr<T>();
  const T* bias = kCenters ? call.inputs[2].dptr<T>() : nullptr;
  T* output = call.outputs[0].dptr<T>();
  const double eps = call.params<NormParam>().eps;
  call.ctx.ParallelFor(rows.count, kGrain / (width + 1), [=](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const T* x = input + row * width;
      T* y = output + row * width;
      const auto moments = MomentsOf<kCenters>(x, width, eps);
      PrefetchRow(x + width, width);
      OPBOOK_SIMD
      for (int64_t j = 0; j < width; ++j) {
        const auto scaled = moments.Normalize(x[j]) * weight[j];
        y[j] = kCenters ? scaled + bias[j] : scaled;
      }
    }
  });
}

// [backward_row]
// Writes one row of dx, and adds the row's share to the gradients of the weight and the bias.
template <bool kCenters, class T, class C = ComputeType<T>>
void BackwardRow(const T* x, const T* weight, const T* dy, int64_t width, double eps, T* dx,
                 C* d_weight, C* d_bias) {
  PrefetchRow(dx, width);
  const Moments<C> moments = MomentsOf<kCenters>(x, width, eps);
  PrefetchRow(x + width, width);
  const auto n = [=](int64_t j) { return moments.Normalize(x[j]); };
  const auto dn = [=](int64_t j) { return C(dy[j]) * weight[j]; };
  const C along_n = VectorSum<C>(width, [=](int64_t j) { return dn(j) * n(j); }) / width;
  const C along_ones = kCenters ? VectorSum<C>(width, dn) / width : 0;
  PrefetchRow(dy + width, width);
  OPBOOK_SIMD
  for (int64_t j = 0; j < width; ++j) {
    const C n_j = n(j), dy_j = dy[j], dn_j = dn(j);
    d_weight[j] += dy_j * n_j;
    if (kCenters) d_bias[j] += dy_j;
    dx[j] = (dn_j - along_ones - n_j * along_n) * moments.inv_std;
  }
}
// [/backward_row]

// [backward]
template <bool kCenters, class T, class C = ComputeType<T>>
void Backward(const BackwardCall& call) {
  const Rows rows(call.inputs[0]);
  const int64_t width = rows.width;
  const T *x = call.inputs[0].dptr<T>(), *weight = call.inputs[1].dptr<T>();
  const T* dy = call.out_grads[0].dptr<T>();
  T* dx = call.in_grads[0].dptr<T>();
  const double eps = call.params<NormParam>().eps;

  // 1. Each chunk of rows has partial sums of its own: (chunks, 2, width), for weight and bias.
  const int64_t chunk_rows = std::max<int64_t>(64, rows.count / 256);
  const int64_t chunks = (rows.count + chunk_rows - 1) / chunk_rows;
  C* partial = call.ctx.TempSpace<C>(chunks * 2 * width);
  call.ctx.ParallelFor(chunks, 1, [=](int64_t begin, int64_t end) {
    std::fill(partial + begin * 2 * width, partial + end * 2 * width, 0);
    for (int64_t row = begin * chunk_rows; row < std::min(end * chunk_rows, rows.count); ++row) {
      C* sums = partial + row / chunk_rows * 2 * width;
      const int64_t at = row * width;
      BackwardRow<kCenters>(x + at, weight, dy + at, width, eps, dx + at, sums, sums + width);
    }
  });

  // 2. Add the chunks up, in an order that does not depend on the threads.
  for (int64_t chunk = 1; chunk < chunks; ++chunk) {
    for (int64_t j = 0; j < 2 * width; ++j) partial[j] += partial[chunk * 2 * width + j];
  }
  for (int which = 0; which < (kCenters ? 2 : 1); ++which) {
    T* gradient = call.in_grads[1 + which].dptr<T>();
    for (int64_t j = 0; j < width; ++j) gradient[j] = chunks ? partial[which * width + j] : 0;
  }
}
// [/backward]

template <bool kCenters>
void ForwardAnyType(const ForwardCall& call) {
  OPBOOK_FLOAT_SWITCH(call.inputs[0].dtype(), T, Forward<kCenters, T>(call));
}

template <bool kCenters>
void BackwardAnyType(const BackwardCall& call) {
  OPBOOK_FLOAT_SWITCH(call.inputs[0].dtype(), T, Backward<kCenters, T>(call));
}

}  // namespace

// [register]
OPBOOK_REGISTER_OP(rms_norm)
    .describe("Divides each row by its root mean square, and multiplies it by a weight.")
    .set_params<NormParam>()
    .add_input("x", kFloatTypes, "(..., width)")
    .add_input("weight", kFloatTypes, "(width)")
    .add_output("output", kFloatTypes, "(..., width)")
    .set_batch_axes()
    .set_resources({ResourceRequest::kTempSpace})
    .set_forward(ForwardAnyType<false>)
    .set_backward(BackwardAnyType<false>, /*needs=*/{"x", "weight"});
// [/register]

OPBOOK_REGISTER_OP(layer_norm)
    .describe("Gives each row a mean of 0 and a variance of 1, and applies a weight and a bias.")
    .set_params<NormParam>()
    .add_input("x", kFloatTypes, "(..., width)")
    .add_input("weight", kFloatTypes, "(width)")
    .add_input("bias", kFloatTypes, "(width)")
    .add_output("output", kFloatTypes, "(..., width)")
    .set_batch_axes()
    .set_resources({ResourceRequest::kTempSpace})
    .set_forward(ForwardAnyType<true>)
    .set_backward(BackwardAnyType<true>, /*needs=*/{"x", "weight"});
