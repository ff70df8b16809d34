#include <opbook/op.h>

struct LeakyReluParam {
  double slope;
  OPBOOK_DECLARE_PARAMETER(LeakyReluParam) {
    OPBOOK_DECLARE_FIELD(slope).set_default(0.01).set_range(0, 1).describe("Slope below zero.");
  }
};

OPBOOK_FORMULA(LeakyRelu, [](const auto& p, auto x) { return x > 0 ? x : p.slope * x; });

OPBOOK_REGISTER_OP(leaky_relu).set_params<LeakyReluParam>().elementwise({"data"}, LeakyRelu{});
