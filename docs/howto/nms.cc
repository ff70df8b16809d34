#include <opbook/op.h>

#include <algorithm>
#include <numeric>

using namespace opbook;

struct NmsParam {
  double threshold;
  OPBOOK_DECLARE_PARAMETER(NmsParam) {
    OPBOOK_DECLARE_FIELD(threshold).set_default(0.5).set_range(0, 1);
  }
};

// The area that two boxes, each x1, y1, x2, y2, have in common.
static double Shared(const float* a, const float* b) {
  const double width = double(std::min(a[2], b[2])) - std::max(a[0], b[0]);
  const double height = double(std::min(a[3], b[3])) - std::max(a[1], b[1]);
  return std::max(width, 0.0) * std::max(height, 0.0);
}

// [op]
static void Forward(const ForwardCall& call) {
  const float *boxes = call.inputs[0].dptr<float>(), *scores = call.inputs[1].dptr<float>();
  const int64_t count = call.inputs[1].Size();
  const double threshold = call.params<NmsParam>().threshold;
  // A sort needs an order, and NaN has none.
  for (int64_t i = 0; i < count; ++i)
    OPBOOK_CHECK(!std::isnan(scores[i]), "scores[", i, "] is NaN");

  int64_t* order = call.ctx.TempSpace<int64_t>(count);
  std::iota(order, order + count, 0);
  std::stable_sort(order, order + count,
                   [=](int64_t a, int64_t b) { return scores[a] > scores[b]; });
  int64_t kept = 0;
  for (int64_t i = 0; i < count; ++i) {
    const float* box = boxes + 4 * order[i];
    const bool is_covered = std::any_of(order, order + kept, [=](int64_t k) {
      const float* better = boxes + 4 * k;
      const double both = Shared(box, better);
      return both > threshold * (Shared(box, box) + Shared(better, better) - both);
    });
    if (!is_covered) order[kept++] = order[i];
  }

  call.ctx.AllocateOutput(0, {kept});
  std::copy_n(order, kept, call.outputs[0].dptr<int64_t>());
}

OPBOOK_REGISTER_OP(nms)
    .describe("The indices of the boxes that no better box overlaps, best first.")
    .set_params<NmsParam>()
    .add_input("boxes", DType::kFloat32, "(n, 4)")
    .add_input("scores", DType::kFloat32, "(n)")
    .add_output("kept", DType::kInt64, "(k)")
    .set_resources({ResourceRequest::kTempSpace})
    .set_forward(Forward);
// [/op]
