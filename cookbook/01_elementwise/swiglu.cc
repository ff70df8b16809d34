#include <opbook/op.h>

OPBOOK_FORMULA(Swiglu, [](auto gate, auto up) { return gate * sigmoid(gate) * up; });

OPBOOK_REGISTER_OP(swiglu)
    .describe("silu(gate) * up, where silu(x) = x * sigmoid(x).")
    .elementwise({"gate", "up"}, Swiglu{});
