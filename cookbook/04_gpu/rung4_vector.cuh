// Rung 4: a warp for each row, with 16 bytes in each load, and both statistics from one pass.
#pragma once

#include <cfloat>

#include "rung3_warp.cuh"

// [forward]
// N elements that move as one. For four floats, it is what CUDA calls a float4.
template <class T, int N>
struct alignas(sizeof(T) * N) Pack {
  T items[N];
};

template <class T, int N, class C = opbook::ComputeType<T>>
__global__ void VectorSoftmax(Rows rows, const Pack<T, N>* x, Pack<T, N>* y) {
  const int64_t packs = rows.width / N;
  for (int64_t row = blockIdx.x * kWarps + threadIdx.y; row < rows.count;
       row += gridDim.x * kWarps) {
    const int64_t first = row * packs + threadIdx.x, end = (row + 1) * packs;
    // It starts finite, because exp(-inf - -inf) is NaN.
    C top = sizeof(C) == 4 ? -FLT_MAX : -DBL_MAX, sum = 0;
    for (int64_t i = first; i < end; i += 32) {
      const Pack<T, N> pack = x[i];
      const C old_top = top;
      for (int k = 0; k < N; ++k) top = fmax(top, C(pack.items[k]));
      sum *= exp(old_top - top);  // What was added so far is scaled to the new maximum.
      for (int k = 0; k < N; ++k) sum += exp(pack.items[k] - top);
    }
    const C row_top = WarpReduce(top, Larger{});
    const C scale = 1 / WarpReduce(sum * exp(top - row_top), Add{});
    for (int64_t i = first; i < end; i += 32) {
      Pack<T, N> pack = x[i];
      for (int k = 0; k < N; ++k) pack.items[k] = exp(pack.items[k] - row_top) * scale;
      y[i] = pack;
    }
  }
}
// [/forward]

template <class T, int N, class C = opbook::ComputeType<T>>
__global__ void VectorGradient(Rows rows, const Pack<T, N>* y, const Pack<T, N>* dy,
                               Pack<T, N>* dx) {
  const int64_t packs = rows.width / N;
  for (int64_t row = blockIdx.x * kWarps + threadIdx.y; row < rows.count;
       row += gridDim.x * kWarps) {
    const int64_t first = row * packs + threadIdx.x, end = (row + 1) * packs;
    C dot = 0;
    for (int64_t i = first; i < end; i += 32) {
      const Pack<T, N> a = y[i], b = dy[i];
      for (int k = 0; k < N; ++k) dot += C(a.items[k]) * b.items[k];
    }
    dot = WarpReduce(dot, Add{});
    for (int64_t i = first; i < end; i += 32) {
      Pack<T, N> a = y[i], b = dy[i];
      for (int k = 0; k < N; ++k) b.items[k] = a.items[k] * (b.items[k] - dot);
      dx[i] = b;
    }
  }
}
