// Each function that a formula may call, and the half conversions, alone.
#include <opbook/op.h>

#include <algorithm>
#include <vector>

using namespace opbook;

#define FUNCTION(name)                                       \
  OPBOOK_FORMULA(Of_##name, [](auto x) { return name(x); }); \
  OPBOOK_REGISTER_OP(name).elementwise({"x"}, Of_##name{})
FUNCTION(exp);
FUNCTION(sigmoid);
FUNCTION(expm1);
FUNCTION(log);
FUNCTION(log1p);
FUNCTION(sin);
FUNCTION(cos);
FUNCTION(atan);
FUNCTION(tanh);
FUNCTION(erf);
FUNCTION(softplus);
OPBOOK_FORMULA(Power, [](auto x, auto y) { return pow(x, y); });
OPBOOK_REGISTER_OP(pow).elementwise({"x", "y"}, Power{});

constexpr DTypes kHalves = DType::kFloat16 | DType::kBFloat16;

static void Cast(const ForwardCall& call) {
  OPBOOK_FLOAT_SWITCH(call.inputs[0].dtype(), From,
                      OPBOOK_FLOAT_SWITCH(call.outputs[0].dtype(), To, {
                        const From* x = call.inputs[0].dptr<From>();
                        To* y = call.outputs[0].dptr<To>();
                        call.ctx.ForEach(call.inputs[0].Size(),
                                         [=](int64_t i) { y[i] = static_cast<float>(x[i]); });
                      }));
}

OPBOOK_REGISTER_OP(widen)
    .add_input("x", kHalves)
    .add_output("y", DType::kFloat32)
    .set_forward(Cast);
OPBOOK_REGISTER_OP(narrow)
    .add_input("x", DType::kFloat32)
    .add_input("like", kHalves)
    .add_output("y", kHalves)
    .set_forward(Cast);

// The sum of x, its largest element, how many terms were asked for, and a long sum of ones.
static void Reduce(const ForwardCall& call) {
  const float* x = call.inputs[0].dptr<float>();
  float* y = call.outputs[0].dptr<float>();
  const int64_t count = call.inputs[0].Size();
  const auto larger = [](float a, float b) { return a > b ? a : b; };
  std::vector<int> calls(count);
  y[0] = VectorSum<float>(count, [&](int64_t i) { return ++calls[i], x[i]; });
  y[1] = VectorReduce<float>(count, -INFINITY, larger, [=](int64_t i) { return x[i]; });
  y[2] = std::count(calls.begin(), calls.end(), 1);
  y[3] = VectorSum<bfloat16>(count * 256, [](int64_t) { return bfloat16(1.0f); });
  PrefetchRow(x + count, 1 << 30);
}

OPBOOK_REGISTER_OP(reduce)
    .add_input("x", DType::kFloat32, "(n)")
    .add_output("y", DType::kFloat32, "(4)")
    .set_forward(Reduce);
