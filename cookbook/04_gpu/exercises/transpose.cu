#include <opbook/op.h>

using namespace opbook;

struct TransposeParam {
  bool padded;
  OPBOOK_DECLARE_PARAMETER(TransposeParam) { OPBOOK_DECLARE_FIELD(padded).set_default(true); }
};

template <int kWidth>
__global__ void Transpose(const float* x, float* y, int64_t rows, int64_t columns) {
  __shared__ float tile[32][kWidth];
  const int across = threadIdx.x, down = threadIdx.y;
  for (int64_t top = blockIdx.y * 32; top < rows; top += gridDim.y * 32) {
    for (int64_t left = blockIdx.x * 32; left < columns; left += gridDim.x * 32) {
      if (top + down < rows && left + across < columns) {
        tile[down][across] = x[(top + down) * columns + left + across];
      }
      __syncthreads();
      if (left + down < columns && top + across < rows) {
        y[(left + down) * rows + top + across] = tile[across][down];
      }
      __syncthreads();
    }
  }
}

static void Forward(const ForwardCall& call) {
  const TBlob &x = call.inputs[0], &y = call.outputs[0];
  const auto kernel = call.params<TransposeParam>().padded ? Transpose<33> : Transpose<32>;
  const dim3 grid(BlocksFor(x.size(1), 32), BlocksFor(x.size(0), 32));
  kernel<<<grid, dim3(32, 32), 0, call.ctx.stream()>>>(x.dptr<float>(), y.dptr<float>(), x.size(0),
                                                       x.size(1));
}

// A .cu file can register an op too. This one has no kernel for the CPU.
OPBOOK_REGISTER_OP(tiled_transpose)
    .set_params<TransposeParam>()
    .add_input("data", DType::kFloat32, "(m, n)")
    .add_output("output", DType::kFloat32, "(n, m)")
    .set_forward(Forward, "cuda");
