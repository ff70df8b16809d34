// For sources that are compiled as CUDA, by nvcc or for the simulator. There op.h includes it.
#ifndef OPBOOK_CUDA_H_
#define OPBOOK_CUDA_H_

#include <cuda_runtime.h>
#include <opbook/error.h>

// Throws unless a call to the CUDA runtime succeeds. A launch needs no check of its own: the
// runtime asks for the last error when the op's function returns.
#define OPBOOK_CUDA_CHECK(call) ::opbook::detail::CheckCuda((call), #call)

namespace opbook {

// How many blocks to launch for `count` items, at `per_block` each. It is never zero, which CUDA
// refuses, and never more than 32,768, so the kernel must go on in steps of the grid's size.
inline unsigned BlocksFor(int64_t count, int64_t per_block) {
  const int64_t blocks = (count - 1) / per_block + 1;
  return static_cast<unsigned>(blocks < 1 ? 1 : blocks < 32768 ? blocks : 32768);
}

namespace detail {

inline void CheckCuda(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  Fail(status == cudaErrorMemoryAllocation ? OPBOOK_ERROR_MEMORY : OPBOOK_ERROR_RUNTIME, what,
       " failed with ", cudaGetErrorName(status), ": ", cudaGetErrorString(status));
}

template <class Body>
__global__ void ForEachKernel(int64_t count, const Body body) {
  const int64_t step = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += step) body(i);
}

template <class Body>
void LaunchForEach(cudaStream_t stream, int64_t count, const Body& body) {
  if (count > 0) ForEachKernel<<<BlocksFor(count, 256), 256, 0, stream>>>(count, body);
}

}  // namespace detail
}  // namespace opbook

#endif  // OPBOOK_CUDA_H_
