// The CUDA kernel of quadratic_full, written out. Its gradient is made of ops that have their own.
#include <opbook/op.h>

#include "quadratic_param.h"

using namespace opbook;

namespace {

// [kernel]
template <class T>
__global__ void Quadratic(QuadraticParam p, const T* x, T* y, int64_t count, OpReqType req) {
  const ComputeType<T> a = p.a, b = p.b, c = p.c;
  const int64_t threads = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += threads) {
    Assign(y[i], req, (a * x[i] + b) * x[i] + c);
  }
}

void Compute(const NodeAttrs& attrs, const OpContext& ctx, Blobs inputs, Reqs req, Blobs outputs) {
  const int64_t count = inputs[0].Size();
  OPBOOK_FLOAT_SWITCH(inputs[0].dtype(), T, {
    Quadratic<<<BlocksFor(count, 256), 256, 0, ctx.stream()>>>(attrs.parsed.get<QuadraticParam>(),
                                                               inputs[0].dptr<T>(),
                                                               outputs[0].dptr<T>(), count, req[0]);
  });
}

OPBOOK_EXTEND_OP(quadratic_full).set_attr<FCompute>(Compute);
// [/kernel]

}  // namespace
