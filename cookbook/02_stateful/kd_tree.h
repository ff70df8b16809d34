// A k-d tree: finds the nearest of many points without looking at most of them.
//
// Each node halves its points along their widest axis, and keeps the box around them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

#include "kd_search.h"

class KdTree {
 public:
  KdTree() = default;

  // `cloud` has `count` rows of `dims` finite numbers. `order` is room for `count` indices.
  template <class T>
  KdTree(const T* cloud, int64_t count, int64_t dims, int64_t* order) : count_(count), dims_(dims) {
    std::iota(order, order + count, 0);
    Split(cloud, order, 0, 0, count);
    // The points of one leaf are stored side by side.
    indices_.assign(order, order + count);
    points_.reserve(count * dims);
    for (const int64_t i : indices_)
      points_.insert(points_.end(), cloud + i * dims, cloud + (i + 1) * dims);
  }

  // True if the tree was built from these very values.
  template <class T>
  bool Holds(const T* cloud, int64_t count, int64_t dims) const {
    if (count != count_ || dims != dims_) return false;
    for (int64_t slot = 0; slot < count; ++slot) {
      const T* row = cloud + indices_[slot] * dims;
      if (!std::equal(row, row + dims, points_.data() + slot * dims)) return false;
    }
    return true;
  }

  // `place` is given each of the tree's vectors, and returns where a search will find its items.
  template <class Place>
  KdSearch Search(Place place) const {
    return {count_, dims_, place(points_), place(boxes_), place(indices_)};
  }
  KdSearch Search() const {
    return Search([](const auto& items) { return items.data(); });
  }

 private:
  // Node n has the children 2n + 1 and 2n + 2, and the points in slots [begin, end).
  template <class T>
  void Split(const T* cloud, int64_t* order, int64_t node, int64_t begin, int64_t end) {
    boxes_.resize(std::max<size_t>(boxes_.size(), (node + 1) * 2 * dims_));
    double *low = boxes_.data() + node * 2 * dims_, *high = low + dims_;
    int64_t widest = 0;
    for (int64_t axis = 0; axis < dims_; ++axis) {
      low[axis] = high[axis] = cloud[order[begin] * dims_ + axis];
      for (int64_t slot = begin; slot < end; ++slot) {
        low[axis] = std::min<double>(low[axis], cloud[order[slot] * dims_ + axis]);
        high[axis] = std::max<double>(high[axis], cloud[order[slot] * dims_ + axis]);
      }
      if (high[axis] - low[axis] > high[widest] - low[widest]) widest = axis;
    }
    if (end - begin <= KdSearch::kLeafSize) return;
    const int64_t middle = (begin + end) / 2;
    std::nth_element(order + begin, order + middle, order + end, [&](int64_t a, int64_t b) {
      return cloud[a * dims_ + widest] < cloud[b * dims_ + widest];
    });
    Split(cloud, order, 2 * node + 1, begin, middle);
    Split(cloud, order, 2 * node + 2, middle, end);
  }

  int64_t count_ = 0, dims_ = 0;
  std::vector<double> points_, boxes_;
  std::vector<int64_t> indices_;  // for each slot, its row in the cloud
};
