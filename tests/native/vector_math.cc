// Exp, Sigmoid and the half conversions, alone.
#include <opbook/op.h>

using namespace opbook;

OPBOOK_FORMULA(Exponential, [](auto x) { return exp(x); });
OPBOOK_FORMULA(Logistic, [](auto x) { return sigmoid(x); });
OPBOOK_REGISTER_OP(exp).elementwise({"x"}, Exponential{});
OPBOOK_REGISTER_OP(sigmoid).elementwise({"x"}, Logistic{});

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
