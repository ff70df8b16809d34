// Rung 2: a block for each row. Its threads read side by side, and meet in shared memory.
#pragma once

#include "softmax.h"

constexpr int kThreads = 128;

struct Larger {
  template <class C>
  __device__ C operator()(C a, C b) const {
    return fmax(a, b);
  }
};

struct Add {
  template <class C>
  __device__ C operator()(C a, C b) const {
    return a + b;
  }
};

// [reduce]
// Every thread of the block gives a value, and gets all of them combined.
template <class C, class Combine>
__device__ C BlockReduce(C* partial, C value, Combine combine) {
  const int t = threadIdx.x;
  partial[t] = value;
  __syncthreads();  // Wait until every value is there.
  for (int half = kThreads / 2; half > 0; half /= 2) {
    if (t < half) partial[t] = combine(partial[t], partial[t + half]);
    __syncthreads();  // Wait for this round's results.
  }
  const C total = partial[0];
  __syncthreads();  // Wait until all have read it, before the next call writes there.
  return total;
}
// [/reduce]

// [forward]
template <class T, class C = opbook::ComputeType<T>>
__global__ void BlockSoftmax(Rows rows, const T* x, T* y) {
  __shared__ C partial[kThreads];
  for (int64_t row = blockIdx.x; row < rows.count; row += gridDim.x) {
    const int64_t first = row * rows.width + threadIdx.x, end = (row + 1) * rows.width;
    C top = -INFINITY, sum = 0;
    for (int64_t i = first; i < end; i += kThreads) top = fmax(top, C(x[i]));
    top = BlockReduce(partial, top, Larger{});
    for (int64_t i = first; i < end; i += kThreads) sum += exp(x[i] - top);
    sum = BlockReduce(partial, sum, Add{});
    for (int64_t i = first; i < end; i += kThreads) y[i] = exp(x[i] - top) / sum;
  }
}
// [/forward]

template <class T, class C = opbook::ComputeType<T>>
__global__ void BlockGradient(Rows rows, const T* y, const T* dy, T* dx) {
  __shared__ C partial[kThreads];
  for (int64_t row = blockIdx.x; row < rows.count; row += gridDim.x) {
    const int64_t first = row * rows.width + threadIdx.x, end = (row + 1) * rows.width;
    C dot = 0;
    for (int64_t i = first; i < end; i += kThreads) dot += C(y[i]) * dy[i];
    dot = BlockReduce(partial, dot, Add{});
    for (int64_t i = first; i < end; i += kThreads) dx[i] = y[i] * (dy[i] - dot);
  }
}
