// softmax over the last axis: the op, and its kernels for the CPU.
#include "softmax.h"

using namespace opbook;

namespace {

// [row]
template <class T, class C = ComputeType<T>>
void ForwardRow(const T* x, T* y, int64_t width) {
  const auto larger = [](C a, C b) { return a > b ? a : b; };
  const C top = VectorReduce<C>(width, -INFINITY, larger, [=](int64_t j) { return C(x[j]); });
  PrefetchRow(x + width, width);  // The next row arrives while this one's powers are computed.
  const C sum = VectorSum<C>(width, [=](int64_t j) {
    const C power = Exp(x[j] - top);
    y[j] = power;
    return power;
  });
  const C scale = 1 / sum;
  for (int64_t j = 0; j < width; ++j) y[j] = y[j] * scale;
}

template <class T, class C = ComputeType<T>>
void BackwardRow(const T* y, const T* dy, T* dx, int64_t width) {
  const C dot = VectorSum<C>(width, [=](int64_t j) { return C(y[j]) * dy[j]; });
  PrefetchRow(y + width, width);
  for (int64_t j = 0; j < width; ++j) dx[j] = y[j] * (dy[j] - dot);
}
// [/row]

// Calls body(the index of a row's first element, the row's width), on the runtime's threads.
template <class Body>
void EachRow(const ForwardCall& call, const Body& body) {
  const Rows rows(call.outputs[0]);
  call.ctx.ParallelFor(rows.count, kGrain / (rows.width + 1), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) body(row * rows.width, rows.width);
  });
}

void Forward(const ForwardCall& call) {
  OPBOOK_FLOAT_SWITCH(call.inputs[0].dtype(), T, {
    const T* x = call.inputs[0].dptr<T>();
    T* y = call.outputs[0].dptr<T>();
    EachRow(call, [=](int64_t at, int64_t width) { ForwardRow(x + at, y + at, width); });
  });
}

void Backward(const BackwardCall& call) {
  OPBOOK_FLOAT_SWITCH(call.inputs[0].dtype(), T, {
    const T *y = call.outputs[0].dptr<T>(), *dy = call.out_grads[0].dptr<T>();
    T* dx = call.in_grads[0].dptr<T>();
    EachRow(call, [=](int64_t at, int64_t width) { BackwardRow(y + at, dy + at, dx + at, width); });
  });
}

}  // namespace

// [register]
OPBOOK_REGISTER_OP(softmax)
    .describe("exp(data), scaled so that it sums to 1 along the last axis.")
    .set_params<SoftmaxParam>()
    .add_input("data", kFloatTypes, "(..., width)")
    .add_output("output", kFloatTypes, "(..., width)")
    .set_resources({ResourceRequest::kTempSpace})
    .set_forward(Forward)
    .set_backward(Backward, /*needs=*/{"output"});
// [/register]
