// softmax on the GPU: the host's half, which picks a rung and launches it.
#include "rung1_thread.cuh"
#include "rung2_block.cuh"
#include "rung3_warp.cuh"
#include "rung4_vector.cuh"

using namespace opbook;

namespace {

// [launch]
template <class T>
void Forward(const ForwardCall& call) {
  const Rows rows(call.inputs[0]);
  const T* x = call.inputs[0].dptr<T>();
  T* y = call.outputs[0].dptr<T>();
  const cudaStream_t stream = call.ctx.stream();
  const int rung = call.params<SoftmaxParam>().rung;
  const dim3 grid(BlocksFor(rows.count, kWarps)), warps(32, kWarps);
  constexpr int N = 16 / sizeof(T);

  if (rung == 1) {
    ThreadSoftmax<<<BlocksFor(rows.count, 128), 128, 0, stream>>>(rows, x, y);
  } else if (rung == 2) {
    BlockSoftmax<<<BlocksFor(rows.count, 1), kThreads, 0, stream>>>(rows, x, y);
  } else if (rung == 4 && rows.width % N == 0) {
    VectorSoftmax<<<grid, warps, 0, stream>>>(rows, reinterpret_cast<const Pack<T, N>*>(x),
                                              reinterpret_cast<Pack<T, N>*>(y));
  } else {
    WarpSoftmax<<<grid, warps, 0, stream>>>(rows, x, y);
  }
}
// [/launch]

template <class T>
void Backward(const BackwardCall& call) {
  const Rows rows(call.inputs[0]);
  const T *y = call.outputs[0].dptr<T>(), *dy = call.out_grads[0].dptr<T>();
  T* dx = call.in_grads[0].dptr<T>();
  const cudaStream_t stream = call.ctx.stream();
  const int rung = call.params<SoftmaxParam>().rung;
  const dim3 grid(BlocksFor(rows.count, kWarps)), warps(32, kWarps);
  using Wide = Pack<T, 16 / sizeof(T)>;

  if (rung == 1) {
    ThreadBackward(call.ctx, rows, y, dy, dx);
  } else if (rung == 2) {
    BlockGradient<<<BlocksFor(rows.count, 1), kThreads, 0, stream>>>(rows, y, dy, dx);
  } else if (rung == 4 && rows.width * sizeof(T) % sizeof(Wide) == 0) {
    VectorGradient<<<grid, warps, 0, stream>>>(rows, reinterpret_cast<const Wide*>(y),
                                               reinterpret_cast<const Wide*>(dy),
                                               reinterpret_cast<Wide*>(dx));
  } else {
    WarpGradient<<<grid, warps, 0, stream>>>(rows, y, dy, dx);
  }
}

void ForwardAnyType(const ForwardCall& call) {
  OPBOOK_FLOAT_SWITCH(call.inputs[0].dtype(), T, Forward<T>(call));
}

void BackwardAnyType(const BackwardCall& call) {
  OPBOOK_FLOAT_SWITCH(call.inputs[0].dtype(), T, Backward<T>(call));
}

// [extend]
OPBOOK_EXTEND_OP(softmax).set_forward(ForwardAnyType).set_backward(BackwardAnyType);
// [/extend]

}  // namespace
