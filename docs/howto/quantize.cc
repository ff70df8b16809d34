#include <opbook/op.h>

using namespace opbook;

constexpr float kLargest = 448;  // of float8_e4m3fn

template <class T>
static void Quantize(const ForwardCall& call) {
  const T* x = call.inputs[0].dptr<T>();
  auto* codes = call.outputs[0].dptr<float8_e4m3fn>();
  float* scales = call.outputs[1].dptr<float>();
  const int64_t width = call.inputs[0].size(-1);
  call.ctx.ForEach(
      call.outputs[1].Size(), OPBOOK_LAMBDA(int64_t row) {
        const T* values = x + row * width;
        float top = 1e-12f;  // so that a row of zeros has a scale
        for (int64_t j = 0; j < width; ++j) {
          if (fabsf(values[j]) > top) top = fabsf(values[j]);
        }
        scales[row] = top / kLargest;
        for (int64_t j = 0; j < width; ++j) codes[row * width + j] = values[j] / scales[row];
      });
}

static void Forward(const ForwardCall& call) {
  OPBOOK_FLOAT_SWITCH(call.inputs[0].dtype(), T, Quantize<T>(call));
}

OPBOOK_REGISTER_OP(quantize)
    .describe("Scales each row to fill the range of fp8, and rounds it.")
    .add_input("x", DType::kFloat16 | DType::kBFloat16 | DType::kFloat32, "(..., d)")
    .add_output("codes", DType::kFloat8E4M3FN, "(..., d)")
    .add_output("scales", DType::kFloat32, "(...)")
    .set_batch_axes()
    .set_forward(Forward, kAllDevices);
