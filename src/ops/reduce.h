// What the reductions' kernels share on every device.
#pragma once

#include "broadcast.h"

namespace opbook::builtin {

struct ReduceParam {
  std::optional<std::vector<int64_t>> axis;
  bool keepdims;
  OPBOOK_DECLARE_PARAMETER(ReduceParam) {
    OPBOOK_DECLARE_FIELD(axis)
        .set_default(std::nullopt)
        .describe("The axes to reduce; None for all.");
    OPBOOK_DECLARE_FIELD(keepdims).set_default(false).describe("Keep those axes, with size 1.");
  }
};

// The shape after the reduction. With `keep` the reduced axes stay, with size 1.
inline TShape Reduced(const ReduceParam& param, const TShape& shape, bool keep) {
  bool reduces[OPBOOK_MAX_NDIM] = {};
  for (const int64_t axis : param.axis.value_or(std::vector<int64_t>())) {
    OPBOOK_CHECK(!std::exchange(reduces[shape.Axis(axis)], true), "axis ", axis, " is given twice");
  }
  TShape result = TShape::OfRank(0);
  for (int axis = 0; axis < shape.ndim(); ++axis) {
    const bool reduced = !param.axis || reduces[axis];
    if (!reduced || keep) result.push_back(reduced ? 1 : shape[axis]);
  }
  return result;
}

// Floats add up in double.
template <class T>
using TotalOf = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;

// How many elements of `whole` each element of `part` stands for.
inline double Multiplicity(const TBlob& whole, const TBlob& part) {
  return static_cast<double>(whole.Size()) / static_cast<double>(part.Size());
}

}  // namespace opbook::builtin
