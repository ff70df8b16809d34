// An op with both kernels in one file. Its launch can be made to fail, and backward is CPU only.
#include <opbook/op.h>

using namespace opbook;

struct LaunchParam {
  int threads;
  OPBOOK_DECLARE_PARAMETER(LaunchParam) { OPBOOK_DECLARE_FIELD(threads).set_default(32); }
};

__global__ void Twice(const float* x, float* y, int64_t count) {
  for (int64_t i = threadIdx.x; i < count; i += blockDim.x) y[i] = 2 * x[i];
}

static void OnCpu(const TBlob& x, const TBlob& y) {
  for (int64_t i = 0; i < x.Size(); ++i) y.dptr<float>()[i] = 2 * x.dptr<float>()[i];
}

static void OnGpu(const ForwardCall& call) {
  Twice<<<1, call.params<LaunchParam>().threads, 0, call.ctx.stream()>>>(
      call.inputs[0].dptr<float>(), call.outputs[0].dptr<float>(), call.inputs[0].Size());
}

OPBOOK_REGISTER_OP(launch_with)
    .set_params<LaunchParam>()
    .set_dtypes(DType::kFloat32)
    .set_forward([](const ForwardCall& call) { OnCpu(call.inputs[0], call.outputs[0]); })
    .set_forward(OnGpu, "cuda")
    .set_backward([](const BackwardCall& call) { OnCpu(call.out_grads[0], call.in_grads[0]); }, {});
