#include <opbook/op.h>

using namespace opbook;

// Turns each pair (x[j], x[j + d / 2]) by its angle, or back by it if `sign` is -1.
template <class T>
static void Rotate(const ForwardCall& call, const TBlob& from, const TBlob& to, int sign) {
  const T *cos = call.inputs[1].dptr<T>(), *sin = call.inputs[2].dptr<T>();
  const int64_t tokens = from.size(-2), width = from.size(-1), half = width / 2;
  if (width == 0) return;
  // [rows]
  const T* source = from.dptr<T>();
  T* target = to.dptr<T>();
  const auto offsets = from.offsets();
  const auto rows = [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const T* x = source + offsets(row * width);  // wherever that row lies
      T* y = target + row * width;                 // outputs are always contiguous
      // [/rows]
      // The next row may be far away, where the CPU would not think to look ahead.
      const T* next = source + offsets((row + 1 < end ? row + 1 : row) * width);
      PrefetchRow(next, width);
      const int64_t angles = row % tokens * half;
      OPBOOK_SIMD
      for (int64_t j = 0; j < half; ++j) {
        const ComputeType<T> c = cos[angles + j], s = sign * sin[angles + j];
        y[j] = x[j] * c - x[j + half] * s;
        y[j + half] = x[j] * s + x[j + half] * c;
      }
    }
  };
  call.ctx.ParallelFor(from.Size() / width, kGrain / width, rows);
}

static void Forward(const ForwardCall& call) {
  OPBOOK_FLOAT_SWITCH(call.inputs[0].dtype(), T,
                      Rotate<T>(call, call.inputs[0], call.outputs[0], 1));
}

// The transpose of a rotation is the opposite rotation.
static void Backward(const BackwardCall& call) {
  OPBOOK_FLOAT_SWITCH(call.inputs[0].dtype(), T,
                      Rotate<T>(call, call.out_grads[0], call.in_grads[0], -1));
}

// [jvp]
// The op is linear in x, so the output's tangent is the op applied to x's tangent.
static NodeEntries Jvp(const Node& node, Span<const NodeEntry> tangents) {
  return {node.MakeNode("rope", {tangents[0], node.inputs[1], node.inputs[2]})};
}
// [/jvp]

// [register]
OPBOOK_REGISTER_OP(rope)
    .describe("Rotates pairs of features by an angle that depends on the token's position.")
    .add_input("x", kFloatTypes, "(..., n, d), d % 2 == 0")
    .add_input("cos", kFloatTypes, "(n, d / 2)")
    .add_input("sin", kFloatTypes, "(n, d / 2)")
    .add_output("output", kFloatTypes, "(..., n, d)")
    .set_no_grad({"cos", "sin"})
    .set_strided_rows({"x", "output_grad"})
    .set_batch_axes({"...", "n"})
    .set_forward(Forward)
    .set_backward(Backward, /*needs=*/{"cos", "sin"})
    .set_attr<FJvp>(Jvp);
// [/register]
