// quadratic in the first form: a formula.
#include <opbook/op.h>

#include "quadratic_param.h"

// [formula]
OPBOOK_FORMULA(Quadratic, [](const auto& p, auto x) { return (p.a * x + p.b) * x + p.c; });

OPBOOK_REGISTER_OP(quadratic)
    .describe("a*x^2 + b*x + c, element by element.")
    .set_params<QuadraticParam>()
    .elementwise({"data"}, Quadratic{});
// [/formula]
