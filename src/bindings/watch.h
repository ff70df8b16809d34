// Noticing that a borrowed array changed between forward and backward.
#pragma once

#include "arrays.h"

namespace opbook::bindings {

class Watch {
 public:
  Watch(const py::list& arrays, py::handle device);
  Watch(const Watch&) = delete;
  ~Watch();

  // The index of an array that has changed, or -1.
  int Changed();
  // An op is about to write there. Returns whether anything has changed so far.
  bool Notice(const OpbookTensor& target);

 private:
  uint64_t Describe(size_t index);

  py::list arrays_;
  Tensors tensors_;
  SmallArray<uint64_t> prints_;
  int changed_ = -1;
};

}  // namespace opbook::bindings
