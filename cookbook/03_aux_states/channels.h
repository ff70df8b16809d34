// Loops over an array by channel, on the runtime's threads.
#pragma once

#include <opbook/op.h>

#include <algorithm>
#include <vector>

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

  // sums[c] = the sum of term(i, c) over the elements i of channel c. The outer axis is cut into
  // chunks, so that each thread reads a long run of memory. They do not depend on how many threads
  // there are, and so neither does the result.
  template <class Term>
  void Sum(double* sums, const Term& term) const {
    const int64_t chunks = std::max<int64_t>(std::min({size() / 1024, outer_, int64_t{32}}), 1);
    std::vector<double> partial(chunks * count_);
    const int64_t grain = opbook::kGrain / (size() / chunks + 1) + 8;
    ctx_.ParallelFor(chunks * count_, grain, [&](int64_t begin, int64_t end) {
      for (int64_t chunk = begin / count_; chunk * count_ < end; ++chunk) {
        const int64_t at = chunk * count_;
        for (int64_t row = chunk * outer_ / chunks; row < (chunk + 1) * outer_ / chunks; ++row) {
          AddRow(row, std::max(begin, at) - at, std::min(end - at, count_), &partial[at], term);
        }
      }
    });
    std::fill_n(sums, count_, 0);
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      for (int64_t c = 0; c < count_; ++c) sums[c] += partial[chunk * count_ + c];
    }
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
  // Adds one index of the outer axis to the sums of the channels from `begin` to `end`.
  template <class Term>
  void AddRow(int64_t row, int64_t begin, int64_t end, double* sums, const Term term) const {
    const int64_t at = row * count_, inner = inner_;
    if (inner == 1) {
      OPBOOK_SIMD
      for (int64_t c = begin; c < end; ++c) sums[c] += term(at + c, c);
    } else {
      for (int64_t c = begin; c < end; ++c) {
        const int64_t first = (at + c) * inner;
        sums[c] += opbook::VectorSum<double>(inner, [&](int64_t k) { return term(first + k, c); });
      }
    }
  }

  const opbook::OpContext& ctx_;
  int64_t outer_, count_, inner_;
};
