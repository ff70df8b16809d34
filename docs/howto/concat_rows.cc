#include <opbook/op.h>

#include <algorithm>

using namespace opbook;

static void InferShape(const NodeAttrs&, Span<TShape> parts, Span<TShape> outputs) {
  int64_t rows = 0;
  for (const TShape& part : parts) {
    if (part[0] == kUnknown) return;
    rows += part[0];
  }
  outputs[0][0] = rows;
}

static void Forward(const ForwardCall& call) {
  OPBOOK_FLOAT_SWITCH(call.outputs[0].dtype(), T, {
    T* out = call.outputs[0].dptr<T>();
    for (const TBlob& part : call.inputs) out = std::copy_n(part.dptr<T>(), part.Size(), out);
  });
}

static void Backward(const BackwardCall& call) {
  OPBOOK_FLOAT_SWITCH(call.out_grads[0].dtype(), T, {
    const T* dy = call.out_grads[0].dptr<T>();
    for (int k = 0; k < call.inputs.size(); dy += call.inputs[k++].Size()) {
      if (call.wants(k)) std::copy_n(dy, call.inputs[k].Size(), call.in_grads[k].dptr<T>());
    }
  });
}

OPBOOK_REGISTER_OP(concat_rows)
    .describe("Stacks matrices of one width on top of each other.")
    .add_input_list("parts", kFloatTypes, "(_, width)")
    .add_output("output", kFloatTypes, "(rows, width)")
    .set_attr<FInferShape>(InferShape)
    .set_forward(Forward)
    .set_backward(Backward, /*needs=*/{});
