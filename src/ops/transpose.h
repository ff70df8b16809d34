// What transpose's kernels share on every device.
#pragma once

#include "broadcast.h"

namespace opbook::builtin {

struct TransposeParam {
  std::optional<std::vector<int64_t>> axes;
  OPBOOK_DECLARE_PARAMETER(TransposeParam) {
    OPBOOK_DECLARE_FIELD(axes)
        .set_default(std::nullopt)
        .describe("For each axis of the output, the axis of data. None reverses them.");
  }
};

inline std::vector<int64_t> Permutation(const TransposeParam& param, int ndim) {
  OPBOOK_CHECK(!param.axes || static_cast<int>(param.axes->size()) == ndim, "axes must list the ",
               ndim, " axes of data; got ", param.axes->size());
  std::vector<int64_t> order;
  for (int i = 0; i < ndim; ++i) {
    const int64_t axis = param.axes ? (*param.axes)[i] : ndim - 1 - i;
    OPBOOK_CHECK(axis >= -ndim && axis < ndim, "axes must be below ", ndim, "; got ", axis);
    order.push_back((axis + ndim) % ndim);
    OPBOOK_CHECK(std::count(order.begin(), order.end(), order.back()) == 1, "axis ", axis,
                 " is given twice");
  }
  return order;
}

}  // namespace opbook::builtin
