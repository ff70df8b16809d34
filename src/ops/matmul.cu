// The matrix product on the GPU. A block makes one tile of the output at a time, from tiles of the
// factors that it stages in shared memory.
#include "matmul.h"

namespace opbook::builtin {
namespace {

constexpr int kTile = 16;

template <class T>
__device__ ComputeType<T> At(Matrix m, int64_t row, int64_t rows, int64_t column, int64_t columns) {
  if (row >= rows || column >= columns) return 0;
  return static_cast<const T*>(m.data)[row * m.row_step + column * m.column_step];
}

template <class T>
__global__ void Multiply(Factors f, int64_t tiles, int64_t tiles_across, T* out) {
  __shared__ ComputeType<T> x[kTile][kTile], y[kTile][kTile];
  const int down = threadIdx.y, across = threadIdx.x;
  for (int64_t tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    const int64_t row = tile / tiles_across * kTile + down,
                  column = tile % tiles_across * kTile + across;
    double total = 0;  // of short sums, so that the error does not grow with the depth
    for (int64_t start = 0; start < f.depth; start += kTile) {
      x[down][across] = At<T>(f.x, row, f.rows, start + across, f.depth);
      y[down][across] = At<T>(f.y, start + down, f.depth, column, f.columns);
      __syncthreads();
      ComputeType<T> sum = 0;
      for (int k = 0; k < kTile; ++k) sum += x[down][k] * y[k][across];
      total += sum;
      __syncthreads();
    }
    if (row < f.rows && column < f.columns)
      out[row * f.columns + column] = static_cast<ComputeType<T>>(total);
  }
}

template <Unknown kUnknownArray>
void Product(const ForwardCall& call) {
  const Factors f = FactorsOf(call, kUnknownArray);
  const int64_t across = (f.columns + kTile - 1) / kTile,
                tiles = (f.rows + kTile - 1) / kTile * across;
  OPBOOK_FLOAT_SWITCH(call.outputs[0].dtype(), T, {
    Multiply<<<BlocksFor(tiles, 1), dim3(kTile, kTile), 0, call.ctx.stream()>>>(
        f, tiles, across, call.outputs[0].dptr<T>());
  });
}

OPBOOK_EXTEND_OP(matmul).set_forward(Product<kC>);
OPBOOK_EXTEND_OP(_backward_matmul_lhs).set_forward(Product<kA>);
OPBOOK_EXTEND_OP(_backward_matmul_rhs).set_forward(Product<kB>);

}  // namespace
}  // namespace opbook::builtin
