// Every function and operator that a formula may use.
#include <opbook/op.h>

#define UNARY(name, ...)                                        \
  OPBOOK_FORMULA(name##_f, [](auto x) { return __VA_ARGS__; }); \
  OPBOOK_REGISTER_OP(name).elementwise({"x"}, name##_f{})
#define BINARY(name, ...)                                                                \
  OPBOOK_FORMULA(name##_f, [](auto x, [[maybe_unused]] auto y) { return __VA_ARGS__; }); \
  OPBOOK_REGISTER_OP(name).elementwise({"x", "y"}, name##_f{})

UNARY(same, x);
UNARY(exp, exp(x));
UNARY(expm1, expm1(x));
UNARY(log, log(x));
UNARY(log1p, log1p(x));
UNARY(sqrt, sqrt(x));
UNARY(sin, sin(x));
UNARY(cos, cos(x));
UNARY(atan, atan(x));
UNARY(tanh, tanh(x));
UNARY(erf, erf(x));
UNARY(sigmoid, sigmoid(x));
UNARY(softplus, softplus(x));
UNARY(abs, abs(x));
UNARY(floor, floor(x) * x);
UNARY(cube, pow(x, 3));
UNARY(exp2, pow(2, x));
UNARY(clamp, min(max(x, -0.5), 1));
UNARY(rational, (1 - x) / (2 + x * x) - 3 / (x + 9));
UNARY(tiny_step, (x + 1e-9) - x);
BINARY(power, pow(x, y));
BINARY(larger, max(x, y));
BINARY(choose, x > y ? x * y : y);
BINARY(first_only, x* x);
BINARY(root_plus, sqrt(x) + y * y);

OPBOOK_FORMULA(Statements, [](auto x, auto y, auto z) {
  auto total = x * y * z;
  total += x;
  total -= 2;
  total *= y;
  total /= 1 + z * z;
  return total;
});
OPBOOK_REGISTER_OP(statements).elementwise({"x", "y", "z"}, Statements{});
