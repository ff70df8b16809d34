// batch_norm on the GPU. One block of threads takes a channel, from its statistics to its output.
#include "batch_norm.h"

using namespace opbook;

namespace {

constexpr int kThreads = 128;

// The data as (outer, count, inner), with the channels in the middle.
struct Layout {
  int64_t count, inner, size;  // `size` elements belong to each channel

  explicit Layout(const ForwardCall& call) {
    const TShape shape = call.inputs[kData].shape();
    const int axis = shape.Axis(call.params<BatchNormParam>().axis);
    count = shape[axis];
    inner = TShape(shape.begin() + axis + 1, shape.end()).Size();
    size = TShape(shape.begin(), shape.begin() + axis).Size() * inner;
  }

  // Where element k of channel c is.
  __device__ int64_t operator()(int64_t c, int64_t k) const {
    return (k / inner * count + c) * inner + k % inner;
  }
};

// Every thread of the block gets the sum of all their values.
__device__ double BlockSum(double value) {
  __shared__ double of_warp[kThreads / 32];
  for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(~0u, value, step);
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  double total = 0;
  for (int warp = 0; warp < kThreads / 32; ++warp) total += of_warp[warp];
  __syncthreads();  // The next call writes the same array.
  return total;
}

// [forward]
// T is the data's type, and V that of the vectors.
template <class T, class V>
__global__ void Normalise(Layout at, BatchNormParam p, bool is_train, const T* x, const V* gamma,
                          const V* beta, V* moving_mean, V* moving_var, T* y, double* means,
                          double* inv_stds) {
  for (int64_t c = blockIdx.x; c < at.count; c += gridDim.x) {
    double mean = moving_mean[c], var = moving_var[c];
    if (is_train && at.size > 0) {
      double sum = 0, squares = 0;
      for (int64_t k = threadIdx.x; k < at.size; k += kThreads) sum += x[at(c, k)];
      mean = BlockSum(sum) / at.size;
      for (int64_t k = threadIdx.x; k < at.size; k += kThreads) {
        const double centred = x[at(c, k)] - mean;
        squares += centred * centred;
      }
      var = BlockSum(squares) / at.size;
      if (threadIdx.x == 0) {  // One thread alone updates the aux arrays.
        moving_mean[c] = p.momentum * moving_mean[c] + (1 - p.momentum) * mean;
        moving_var[c] = p.momentum * moving_var[c] + (1 - p.momentum) * var;
      }
    }
    const double inv_std = 1 / sqrt(var + p.eps), scale = gamma[c] * inv_std, shift = beta[c];
    if (threadIdx.x == 0) means[c] = mean, inv_stds[c] = inv_std;
    for (int64_t k = threadIdx.x; k < at.size; k += kThreads) {
      y[at(c, k)] = (x[at(c, k)] - mean) * scale + shift;
    }
  }
}
// [/forward]

// [backward]
template <class T, class V>
__global__ void Gradient(Layout at, bool is_train, const T* x, const T* dy, const V* gamma,
                         const double* means, const double* inv_stds, T* dx, V* d_gamma,
                         V* d_beta) {
  for (int64_t c = blockIdx.x; c < at.count; c += gridDim.x) {
    const double mean = means[c], inv_std = inv_stds[c], scale = gamma[c] * inv_std;
    double offset = 0, slope = 0;
    for (int64_t k = threadIdx.x; k < at.size; k += kThreads) {
      offset += dy[at(c, k)];
      slope += dy[at(c, k)] * (x[at(c, k)] - mean);
    }
    offset = BlockSum(offset);
    slope = BlockSum(slope) * inv_std;
    if (threadIdx.x == 0) d_beta[c] = offset, d_gamma[c] = slope;
    for (int64_t k = threadIdx.x; dx && k < at.size; k += kThreads) {
      const int64_t i = at(c, k);
      const double by_statistics = is_train ? offset + (x[i] - mean) * inv_std * slope : 0;
      dx[i] = scale * (dy[i] - by_statistics / at.size);
    }
  }
}
// [/backward]

template <class T, class V>
void Launch(const ForwardCall& call) {
  const Layout at(call);
  const Blobs in = call.inputs, out = call.outputs;
  Normalise<T, V><<<BlocksFor(at.count, 1), kThreads, 0, call.ctx.stream()>>>(
      at, call.params<BatchNormParam>(), call.ctx.is_train(), in[kData].dptr<T>(),
      in[kGamma].dptr<V>(), in[kBeta].dptr<V>(), in[kMovingMean].dptr<V>(),
      in[kMovingVar].dptr<V>(), out[kOutput].dptr<T>(), out[kMean].dptr<double>(),
      out[kInvStd].dptr<double>());
}

template <class T, class V>
void Launch(const BackwardCall& call) {
  const Layout at(call);
  const Blobs in = call.inputs, out = call.outputs, grads = call.in_grads;
  Gradient<T, V><<<BlocksFor(at.count, 1), kThreads, 0, call.ctx.stream()>>>(
      at, call.ctx.is_train(), in[kData].dptr<T>(), call.out_grads[kOutput].dptr<T>(),
      in[kGamma].dptr<V>(), out[kMean].dptr<double>(), out[kInvStd].dptr<double>(),
      call.wants(kData) ? grads[kData].dptr<T>() : nullptr, grads[kGamma].dptr<V>(),
      grads[kBeta].dptr<V>());
}

template <class Call>
void AnyType(const Call& call) {
  const DType dtype = call.inputs[kData].dtype();
  const bool are_alike = call.inputs[kGamma].dtype() == dtype;
  OPBOOK_FLOAT_SWITCH(dtype, T, are_alike ? Launch<T, T>(call) : Launch<T, ComputeType<T>>(call));
}

OPBOOK_EXTEND_OP(batch_norm).set_forward(AnyType<ForwardCall>).set_backward(AnyType<BackwardCall>);

}  // namespace
