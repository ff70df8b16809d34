// An op whose kernels run on the fake device: total += data, and the output is data * data.
#include <opbook/op.h>

#include "fake_memory.h"

using namespace opbook;

static void Forward(const ForwardCall& call) {
  OPBOOK_CHECK(call.ctx.stream() == reinterpret_cast<void*>(77), "wrong stream");
  for (const TBlob& blob : {call.inputs[0], call.inputs[1], call.outputs[0]}) {
    OPBOOK_CHECK(reinterpret_cast<uintptr_t>(blob.bytes()) % 16 == 0, blob.name(), " is unaligned");
  }
  const int64_t count = call.inputs[0].Size();
  float* scratch = Real(call.ctx.TempSpace<float>(count));
  const float* x = Real(call.inputs[0].dptr<float>());
  for (int64_t i = 0; i < count; ++i) {
    scratch[count - 1 - i] = x[i] * x[i];
    Real(call.inputs[1].dptr<float>())[i] += x[i];
    Real(call.outputs[0].dptr<float>())[i] = scratch[count - 1 - i];
  }
}

static void Backward(const BackwardCall& call) {
  for (int64_t i = 0; i < call.inputs[0].Size(); ++i) {
    Real(call.in_grads[0].dptr<float>())[i] =
        2 * Real(call.inputs[0].dptr<float>())[i] * Real(call.out_grads[0].dptr<float>())[i];
  }
}

OPBOOK_REGISTER_OP(fake_square)
    .add_input("data", DType::kFloat32, "(n)")
    .add_aux("total", DType::kFloat32, "(n)", 0)
    .add_output("output", DType::kFloat32, "(n)")
    .set_attr<FResourceRequest>([](const NodeAttrs&) {
      return std::vector{ResourceRequest::kTempSpace};
    })
    .set_forward(Forward, "fake")
    .set_backward(Backward, {"data"}, "fake");
