// One op, four times, each quicker than the last: the mean of exp(-x^2 / 2) along each row.
#include <opbook/op.h>

#include <cmath>

using namespace opbook;

namespace {

// [plain]
float Plain(const float* x, int64_t width) {
  float sum = 0;
  for (int64_t j = 0; j < width; ++j) sum += std::exp(-0.5 * x[j] * x[j]);
  return sum / width;
}
// [/plain]

// [float]
float InFloat(const float* x, int64_t width) {
  float sum = 0;
  for (int64_t j = 0; j < width; ++j) sum += std::exp(-0.5f * x[j] * x[j]);
  return sum / width;
}
// [/float]

// [vectors]
float InVectors(const float* x, int64_t width) {
  return VectorSum<float>(width, [=](int64_t j) { return Exp(-0.5f * x[j] * x[j]); }) / width;
}
// [/vectors]

// [rows]
template <float (*kRow)(const float*, int64_t)>
void EachRow(const ForwardCall& call) {
  const float* x = call.inputs[0].dptr<float>();
  float* y = call.outputs[0].dptr<float>();
  const int64_t rows = call.inputs[0].size(0), width = call.inputs[0].size(1);
  for (int64_t row = 0; row < rows; ++row) y[row] = kRow(x + row * width, width);
}
// [/rows]

// [threads]
void OnThreads(const ForwardCall& call) {
  const float* x = call.inputs[0].dptr<float>();
  float* y = call.outputs[0].dptr<float>();
  const int64_t rows = call.inputs[0].size(0), width = call.inputs[0].size(1);
  call.ctx.ParallelFor(rows, kGrain / (width + 1), [=](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) y[row] = InVectors(x + row * width, width);
  });
}
// [/threads]

}  // namespace

#define REGISTER(name, kernel)                              \
  OPBOOK_REGISTER_OP(name)                                  \
      .add_input("distances", DType::kFloat32, "(rows, _)") \
      .add_output("density", DType::kFloat32, "(rows)")     \
      .set_forward(kernel)

REGISTER(plain, EachRow<Plain>);
REGISTER(in_float, EachRow<InFloat>);
REGISTER(in_vectors, EachRow<InVectors>);
REGISTER(on_threads, OnThreads);
