#include <opbook/op.h>

OPBOOK_FORMULA(Geglu, [](auto gate, auto up) {
  const auto below = 0.5 * (1 + erf(gate * 0.7071067811865476));
  return gate * below * up;
});

OPBOOK_REGISTER_OP(geglu).elementwise({"gate", "up"}, Geglu{});
