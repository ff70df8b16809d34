#include <opbook/op.h>

OPBOOK_FORMULA(Softsign, [](auto x) { return x / (1 + abs(x)); });

OPBOOK_REGISTER_OP(softsign).describe("A gentler tanh.").elementwise({"data"}, Softsign{});
