// A kernel that does what its input says: script[block][step][thread] is 4 * address + action.
#include <opbook/op.h>

using namespace opbook;

enum Action { kNothing, kRead, kWrite, kAtomic };
constexpr int kBarrier = -1, kSyncWarp = -2;

__global__ void Obey(const int32_t* script, int steps, int32_t* memory, int32_t* sink) {
  const int me = blockIdx.x * blockDim.x + threadIdx.x;
  for (int step = 0; step < steps; ++step) {
    const int code = script[(blockIdx.x * steps + step) * blockDim.x + threadIdx.x];
    if (code == kBarrier) __syncthreads();
    if (code == kSyncWarp) __syncwarp();
    if (code < 0) continue;
    if (code % 4 == kRead) sink[me] = memory[code / 4];
    if (code % 4 == kWrite) memory[code / 4] = 1000 * (me * steps + step + 1);
    if (code % 4 == kAtomic) atomicAdd(&memory[code / 4], 1);
  }
}

static void Forward(const ForwardCall& call) {
  const TBlob& script = call.inputs[0];
  Obey<<<script.size(0), script.size(2), 0, call.ctx.stream()>>>(
      script.dptr<int32_t>(), script.size(1), call.outputs[0].dptr<int32_t>(),
      call.ctx.TempSpace<int32_t>(script.Size()));
}

OPBOOK_REGISTER_OP(obey)
    .add_input("script", DType::kInt32, "(blocks, steps, threads)")
    .add_output("memory", DType::kInt32, "(4)")
    .set_resources({ResourceRequest::kTempSpace})
    .set_forward(Forward, "cuda");
