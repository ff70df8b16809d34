// bias_relu on the GPU. Its gradient is made of ops that run there already.
#include <opbook/op.h>

using namespace opbook;

// [kernel]
template <class T>
__global__ void BiasRelu(int64_t count, int64_t width, const T* x, const T* bias, T* y) {
  const int64_t step = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += step) {
    const auto sum = x[i] + bias[i % width];
    y[i] = sum < 0 ? 0 : sum;
  }
}

static void Launch(const ForwardCall& call) {
  const TBlob &x = call.inputs[0], &bias = call.inputs[1];
  OPBOOK_FLOAT_SWITCH(x.dtype(), T, {
    BiasRelu<<<BlocksFor(x.Size(), 256), 256, 0, call.ctx.stream()>>>(
        x.Size(), bias.Size(), x.dptr<T>(), bias.dptr<T>(), call.outputs[0].dptr<T>());
  });
}

OPBOOK_EXTEND_OP(bias_relu).set_forward(Launch);
// [/kernel]
