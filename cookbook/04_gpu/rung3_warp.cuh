// Rung 3: a warp for each row. Its lanes pass values from register to register.
#pragma once

#include "rung2_block.cuh"

// A block is 32 lanes wide and this many warps high.
constexpr int kWarps = 4;

// [forward]
// Every lane of the warp gives a value, and gets all of them combined.
template <class C, class Combine>
__device__ C WarpReduce(C value, Combine combine) {
  for (int flip = 16; flip > 0; flip /= 2) {
    value = combine(value, __shfl_xor_sync(0xffffffff, value, flip));
  }
  return value;
}

template <class T, class C = opbook::ComputeType<T>>
__global__ void WarpSoftmax(Rows rows, const T* x, T* y) {
  for (int64_t row = blockIdx.x * kWarps + threadIdx.y; row < rows.count;
       row += gridDim.x * kWarps) {
    const int64_t first = row * rows.width + threadIdx.x, end = (row + 1) * rows.width;
    C top = -INFINITY, sum = 0;
    for (int64_t i = first; i < end; i += 32) top = fmax(top, C(x[i]));
    top = WarpReduce(top, Larger{});
    for (int64_t i = first; i < end; i += 32) sum += exp(x[i] - top);
    sum = WarpReduce(sum, Add{});
    for (int64_t i = first; i < end; i += 32) y[i] = exp(x[i] - top) / sum;
  }
}
// [/forward]

template <class T, class C = opbook::ComputeType<T>>
__global__ void WarpGradient(Rows rows, const T* y, const T* dy, T* dx) {
  for (int64_t row = blockIdx.x * kWarps + threadIdx.y; row < rows.count;
       row += gridDim.x * kWarps) {
    const int64_t first = row * rows.width + threadIdx.x, end = (row + 1) * rows.width;
    C dot = 0;
    for (int64_t i = first; i < end; i += 32) dot += C(y[i]) * dy[i];
    dot = WarpReduce(dot, Add{});
    for (int64_t i = first; i < end; i += 32) dx[i] = y[i] * (dy[i] - dot);
  }
}
