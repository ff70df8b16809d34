// Each of the three products among arrays shaped like A, B and C = A B, as one of two matrices.
#pragma once

#include "broadcast.h"

namespace opbook::builtin {

enum Unknown { kA, kB, kC };

struct Matrix {
  const void* data;
  int64_t row_step, column_step;
};

// The output (rows x columns) is x (rows x depth) times y (depth x columns).
struct Factors {
  Matrix x, y;
  int64_t rows, depth, columns;
};

// The gradient ops take (C, A, B), of which the one that they produce gives only its shape.
inline Factors FactorsOf(const ForwardCall& call, Unknown unknown) {
  const int first = unknown == kC ? 0 : 1;
  const TBlob &a = call.inputs[first], &b = call.inputs[first + 1], &c = call.inputs[0];
  const TShape shape = a.shape();
  const int64_t m = TShape(shape.begin(), shape.end() - 1).Size(), k = shape[-1];
  const int64_t n = b.ndim() == 2 ? b.size(1) : 1;
  if (unknown == kC) return {{a.bytes(), k, 1}, {b.bytes(), n, 1}, m, k, n};
  if (unknown == kA) return {{c.bytes(), n, 1}, {b.bytes(), 1, n}, m, n, k};
  return {{a.bytes(), 1, k}, {c.bytes(), n, 1}, k, m, n};
}

}  // namespace opbook::builtin
