// Rung 1: a thread for each row.
#pragma once

#include "softmax.h"

// [forward]
template <class T, class C = opbook::ComputeType<T>>
__global__ void ThreadSoftmax(Rows rows, const T* x, T* y) {
  const int64_t threads = int64_t{gridDim.x} * blockDim.x;
  for (int64_t row = blockIdx.x * blockDim.x + threadIdx.x; row < rows.count; row += threads) {
    const int64_t first = row * rows.width, end = first + rows.width;
    C top = -INFINITY, sum = 0;
    for (int64_t i = first; i < end; ++i) top = fmax(top, C(x[i]));
    for (int64_t i = first; i < end; ++i) sum += exp(x[i] - top);
    for (int64_t i = first; i < end; ++i) y[i] = exp(x[i] - top) / sum;
  }
}
// [/forward]

// [backward]
template <class T, class C>
__global__ void RowDots(Rows rows, const T* y, const T* dy, C* dots) {
  const int64_t threads = int64_t{gridDim.x} * blockDim.x;
  for (int64_t row = blockIdx.x * blockDim.x + threadIdx.x; row < rows.count; row += threads) {
    C dot = 0;
    for (int64_t i = row * rows.width; i < (row + 1) * rows.width; ++i) dot += C(y[i]) * dy[i];
    dots[row] = dot;
  }
}

template <class T>
void ThreadBackward(const opbook::OpContext& ctx, Rows rows, const T* y, const T* dy, T* dx) {
  auto* dots = ctx.TempSpace<opbook::ComputeType<T>>(rows.count);
  RowDots<<<opbook::BlocksFor(rows.count, 128), 128, 0, ctx.stream()>>>(rows, y, dy, dots);
  ctx.ForEach(
      rows.count * rows.width,
      OPBOOK_LAMBDA(int64_t i) { dx[i] = y[i] * (dy[i] - dots[i / rows.width]); });
}
// [/backward]
