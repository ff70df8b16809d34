// rarity: weighs each value by how seldom its label has been seen. Its state is a C++ class.
#include <opbook/op.h>

#include <map>
#include <vector>

using namespace opbook;

namespace {

struct RarityParam {
  double prior;
  OPBOOK_DECLARE_PARAMETER(RarityParam) {
    OPBOOK_DECLARE_FIELD(prior).set_default(0).set_lower_bound(0).describe("Each first count.");
  }
};

// [state]
struct Census {
  explicit Census(double prior) : prior(prior) {}
  double prior;
  std::map<int64_t, int64_t> seen;  // grows from call to call
  std::vector<double> weights;      // from the last forward, for its backward
};

OpStatePtr CreateState(const NodeAttrs& attrs) {
  return OpStatePtr::Create<Census>(attrs.parsed.get<RarityParam>().prior);
}

void Forward(const ForwardCall& call) {
  Census& census = call.state.get<Census>();
  census.weights.clear();
  for (int64_t i = 0; i < call.inputs[0].Size(); ++i) {
    census.weights.push_back(1 / (census.prior + ++census.seen[call.inputs[1].dptr<int64_t>()[i]]));
    call.outputs[0].dptr<double>()[i] = census.weights[i] * call.inputs[0].dptr<double>()[i];
  }
}

void Backward(const BackwardCall& call) {
  const Census& census = call.state.get<Census>();
  for (int64_t i = 0; i < call.out_grads[0].Size(); ++i) {
    call.in_grads[0].dptr<double>()[i] = census.weights[i] * call.out_grads[0].dptr<double>()[i];
  }
}
// [/state]

}  // namespace

OPBOOK_REGISTER_OP(rarity)
    .set_params<RarityParam>()
    .add_input("values", DType::kFloat64, "(n)")
    .add_input("labels", DType::kInt64, "(n)")
    .add_output("output", DType::kFloat64, "(n)")
    .set_attr<FCreateOpState>(CreateState)
    .set_forward(Forward)
    .set_backward(Backward, /*needs=*/{});
