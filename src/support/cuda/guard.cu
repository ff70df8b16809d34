// Runs around each kernel for the GPU, so that none has to pick its device or check its launches.
#include "../support.h"

namespace opbook::detail {
namespace {

// Each library links a CUDA runtime of its own, with its own last error.
void Enter(int device) {
  CheckCuda(cudaSetDevice(device), "choosing the GPU");
  static_cast<void>(cudaGetLastError());
}

void Leave() { CheckCuda(cudaGetLastError(), "a CUDA launch"); }

const CudaGuard kGuard{Enter, Leave};
[[maybe_unused]] const CudaGuard* const kInstalled = cuda_guard = &kGuard;

}  // namespace
}  // namespace opbook::detail
