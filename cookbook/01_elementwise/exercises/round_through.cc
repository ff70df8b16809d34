#include <opbook/op.h>

using namespace opbook;

OPBOOK_FORMULA(Round, [](auto x) { return floor(x + 0.5); });

OPBOOK_REGISTER_OP(round_through)
    .elementwise({"data"}, Round{})
    .set_attr<FGradient>([](const Node&, Span<const NodeEntry> out_grads) {
      return NodeEntries{out_grads[0]};
    });
