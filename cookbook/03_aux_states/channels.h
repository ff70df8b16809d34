// Loops over an array by channel, on the runtime's threads.
#pragma once

#include <opbook/op.h>

#include <algorithm>

// Sees any array as (outer, count, inner), with the channels in the middle.
class Channels {
 public:
  Channels(const opbook::OpContext& ctx, const opbook::TShape& shape, int axis)
      : ctx_(ctx),
        outer_(opbook::TShape(shape.begin(), shape.begin() + shape.Axis(axis)).Size()),
        count_(shape[axis]),
        inner_(opbook::TShape(shape.begin() + shape.Axis(axis) + 1, shape.end()).Size()) {}

  int64_t count() const { return count_; }
  // How many elements each channel has.
  int64_t size() const { return outer_ * inner_; }

  // sums[c] = the sum of term(i, c) over the elements i of channel c. One thread adds up each
  // channel, in one order, so the result does not depend on how many threads there are.
  template <class Term>
  void Sum(double* sums, const Term& term) const {
    const int64_t grain =
        std::max<int64_t>(opbook::kGrain / std::max<int64_t>(size(), 1), inner_ == 1 ? 16 : 1);
    ctx_.ParallelFor(count_, grain, [&](int64_t begin, int64_t end) {
      const Term local = term;
      std::fill(sums + begin, sums + end, 0);
      for (int64_t row = 0; row < outer_ * count_; row += count_) {
        if (inner_ == 1) {
          OPBOOK_SIMD
          for (int64_t c = begin; c < end; ++c) sums[c] += local(row + c, c);
        } else {
          for (int64_t c = begin; c < end; ++c) {
            const int64_t first = (row + c) * inner_;
            sums[c] +=
                opbook::VectorSum<double>(inner_, [&](int64_t k) { return local(first + k, c); });
          }
        }
      }
    });
  }

  // Calls body(i, c) for every element i, with its channel c.
  template <class Body>
  void ForEach(const Body& body) const {
    const int64_t length = inner_ == 1 ? count_ : inner_;
    if (length == 0) return;
    ctx_.ParallelFor(size() * count_ / length, opbook::kGrain / length,
                     [&](int64_t begin, int64_t end) {
                       const Body local = body;
                       for (int64_t run = begin; run < end; ++run) {
                         const int64_t first = run * length, channel = run % count_;
                         if (inner_ == 1) {
                           OPBOOK_SIMD
                           for (int64_t c = 0; c < length; ++c) local(first + c, c);
                         } else {
                           OPBOOK_SIMD
                           for (int64_t k = 0; k < length; ++k) local(first + k, channel);
                         }
                       }
                     });
  }

 private:
  const opbook::OpContext& ctx_;
  int64_t outer_, count_, inner_;
};
