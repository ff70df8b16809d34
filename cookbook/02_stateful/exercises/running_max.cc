#include <opbook/op.h>

#include <algorithm>

using namespace opbook;

struct Record {
  double largest = -INFINITY;
};

// Results depend on the state, so the op must not set TStateIsCache.
OPBOOK_REGISTER_OP(running_max)
    .add_input("data", DType::kFloat64)
    .add_output("largest", DType::kFloat64, "()")
    .set_state<Record>()
    .set_forward([](const ForwardCall& call) {
      double& largest = call.state.get<Record>().largest;
      const double* x = call.inputs[0].dptr<double>();
      for (int64_t i = 0; i < call.inputs[0].Size(); ++i) largest = std::max(largest, x[i]);
      *call.outputs[0].dptr<double>() = largest;
    });
