// From the number of an element to where it is in a strided or broadcast array.
#pragma once

#include "broadcast.h"

namespace opbook::builtin {

class Offsets {
 public:
  // Adds an axis outside those so far. Axes that run on from each other are joined.
  void AddOuter(int64_t size, int64_t stride) {
    if (size == 1) return;
    if (count_ > 0 && stride == strides_[count_ - 1] * sizes_[count_ - 1]) {
      sizes_[count_ - 1] *= size;
    } else {
      sizes_[count_] = size;
      strides_[count_++] = stride;
    }
  }

  static Offsets Broadcasting(const TShape& part, const TShape& whole) {
    Offsets offsets;
    for (int64_t back = 1, stride = 1; back <= whole.ndim(); ++back) {
      const int64_t size = back <= part.ndim() ? part[-back] : 1;
      offsets.AddOuter(whole[-back], size == 1 ? 0 : stride);
      stride *= size;
    }
    return offsets;
  }

  OPBOOK_INLINE int64_t operator()(int64_t index) const {
    int64_t offset = 0;
    for (int axis = 0; axis + 1 < count_; index /= sizes_[axis++]) {
      offset += index % sizes_[axis] * strides_[axis];
    }
    return count_ ? offset + index * strides_[count_ - 1] : 0;
  }

 private:
  int count_ = 0;
  int64_t sizes_[OPBOOK_MAX_NDIM] = {}, strides_[OPBOOK_MAX_NDIM] = {};  // innermost first
};

}  // namespace opbook::builtin
