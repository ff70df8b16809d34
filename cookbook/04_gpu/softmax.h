// What softmax's kernels for the CPU and for the GPU share.
#pragma once

#include <opbook/op.h>

struct SoftmaxParam {
  int rung;
  OPBOOK_DECLARE_PARAMETER(SoftmaxParam) {
    OPBOOK_DECLARE_FIELD(rung).set_default(4).set_range(1, 4).describe("Which CUDA kernel to use.");
  }
};

// Any array as a matrix, with its last axis along the rows.
struct Rows {
  int64_t count, width;
  explicit Rows(const opbook::TBlob& array) : count(0), width(array.size(-1)) {
    if (width > 0) count = array.Size() / width;
  }
};
