// Searching a k-d tree, on the CPU or the GPU. A search skips every box that is farther away than
// the best point so far.
#pragma once

#include <opbook/portability.h>

#include <cmath>
#include <cstdint>

// The arrays of a KdTree. It owns none of them, so it can be copied to a kernel.
struct KdSearch {
  static constexpr int64_t kLeafSize = 16;

  struct Match {
    double squared_distance;  // NaN for a query that holds one
    int64_t index;
  };

  int64_t count, dims;
  const double *points, *boxes;
  const int64_t* indices;

  // Most clouds have three axes. Where the compiler knows that, it unrolls the loops over them.
  template <class T>
  OPBOOK_INLINE Match Nearest(const T* query) const {
    if (dims != 3) return Walk(query);
    const double point[] = {query[0], query[1], query[2]};
    return KdSearch{count, 3, points, boxes, indices}.Walk(point);
  }

  // A GPU's thread has little stack, so the nodes that are left to visit wait in a list.
  template <class T>
  OPBOOK_INLINE Match Walk(const T* query) const {
    for (int64_t axis = 0; axis < dims; ++axis) {
      if (query[axis] != query[axis]) return {NAN, 0};
    }
    struct Visit {
      int64_t node, begin, end;
      double gap;
    } waiting[48];
    waiting[0] = {0, 0, count, 0};
    Match best{INFINITY, 0};
    for (int left = 1; left > 0;) {
      Visit at = waiting[--left];
      while (at.gap < best.squared_distance && at.end - at.begin > kLeafSize) {
        const int64_t middle = (at.begin + at.end) / 2, child = 2 * at.node + 1;
        const Visit low{child, at.begin, middle, SquaredDistanceToBox(query, child)};
        const Visit high{child + 1, middle, at.end, SquaredDistanceToBox(query, child + 1)};
        waiting[left++] = high.gap < low.gap ? low : high;
        at = high.gap < low.gap ? high : low;
      }
      if (!(at.gap < best.squared_distance)) continue;
      for (int64_t slot = at.begin; slot < at.end; ++slot) {
        double total = 0;
        for (int64_t axis = 0; axis < dims; ++axis) {
          const double gap = query[axis] - points[slot * dims + axis];
          total += gap * gap;
        }
        best.index = total < best.squared_distance ? slot : best.index;
        best.squared_distance = total < best.squared_distance ? total : best.squared_distance;
      }
    }
    return {best.squared_distance, indices[best.index]};
  }

  template <class T>
  OPBOOK_INLINE double SquaredDistanceToBox(const T* query, int64_t node) const {
    const double *low = boxes + node * 2 * dims, *high = low + dims;
    double total = 0;
    for (int64_t axis = 0; axis < dims; ++axis) {
      const double x = query[axis], above = x > low[axis] ? x : low[axis];
      const double gap = x - (above < high[axis] ? above : high[axis]);
      total += gap * gap;
    }
    return total;
  }
};
