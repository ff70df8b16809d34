// nearest_distance: an op whose state is a k-d tree.
#include <opbook/op.h>

#include "kd_tree.h"

using namespace opbook;

namespace {

// [state]
template <class T>
const KdTree& TreeFor(const ForwardCall& call) {
  KdTree& tree = call.state.get<KdTree>();
  const T* cloud = call.inputs[1].dptr<T>();
  const int64_t count = call.inputs[1].size(0), dims = call.inputs[1].size(1);
  OPBOOK_CHECK(count > 0 && dims > 0, "cloud must not be empty; got ", call.inputs[1].shape());
  if (!tree.Holds(cloud, count, dims)) {
    for (int64_t i = 0; i < count * dims; ++i) {
      OPBOOK_CHECK(std::isfinite(cloud[i]), "cloud must be finite; got ", cloud[i], " in row ",
                   i / dims);
    }
    tree = KdTree(cloud, count, dims, call.ctx.TempSpace<int64_t>(count));
  }
  return tree;
}
// [/state]

// [forward]
template <class T>
void Forward(const ForwardCall& call) {
  const KdSearch tree = TreeFor<T>(call).Search();
  const T* points = call.inputs[0].dptr<T>();
  T* distance = call.outputs[0].dptr<T>();
  int64_t* nearest = call.outputs[1].dptr<int64_t>();
  const int64_t dims = call.inputs[1].size(1);
  call.ctx.ParallelFor(call.outputs[0].Size(), /*grain=*/128, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const KdSearch::Match match = tree.Nearest(points + i * dims);
      distance[i] = std::sqrt(match.squared_distance);
      nearest[i] = match.index;
    }
  });
}
// [/forward]

// [backward]
template <class T>
void Backward(const BackwardCall& call) {
  const T *points = call.inputs[0].dptr<T>(), *cloud = call.inputs[1].dptr<T>();
  const T *distance = call.outputs[0].dptr<T>(), *dy = call.out_grads[0].dptr<T>();
  const int64_t* nearest = call.outputs[1].dptr<int64_t>();
  T *d_points = call.in_grads[0].dptr<T>(), *d_cloud = call.in_grads[1].dptr<T>();
  const int64_t count = call.outputs[0].Size(), dims = call.inputs[1].size(1);
  const bool wants_cloud = call.wants(1);
  if (wants_cloud) std::fill_n(d_cloud, call.in_grads[1].Size(), 0);
  // On one thread, because several points may add to the gradient of one neighbour.
  for (int64_t i = 0; i < count; ++i) {
    for (int64_t axis = 0; axis < dims; ++axis) {
      const int64_t here = i * dims + axis, there = nearest[i] * dims + axis;
      d_points[here] = distance[i] == 0 ? 0 : dy[i] * (points[here] - cloud[there]) / distance[i];
      if (wants_cloud) d_cloud[there] -= d_points[here];
    }
  }
}
// [/backward]

}  // namespace

// [register]
constexpr DTypes kTypes = DType::kFloat32 | DType::kFloat64;

static bool IsFloat32(const ForwardCall& call) { return call.inputs[0].dtype() == DType::kFloat32; }

OPBOOK_REGISTER_OP(nearest_distance)
    .describe("The distance from each point to its nearest neighbour in the cloud.")
    .add_input("points", kTypes, "(..., d)")
    .add_input("cloud", kTypes, "(m, d)")
    .add_output("distance", kTypes, "(...)")
    .add_hidden_output("nearest", DType::kInt64, "(...)")
    .set_state<KdTree>()
    .set_attr<TStateIsCache>(true)
    .set_resources({ResourceRequest::kTempSpace})
    .set_forward([](auto& call) { IsFloat32(call) ? Forward<float>(call) : Forward<double>(call); })
    .set_backward(
        [](auto& call) { IsFloat32(call) ? Backward<float>(call) : Backward<double>(call); },
        /*needs=*/{"points", "cloud", "distance", "nearest"});
// [/register]
