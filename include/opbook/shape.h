// TShape: the shape of an array, which during inference may be only partly known.
#ifndef OPBOOK_SHAPE_H_
#define OPBOOK_SHAPE_H_

#include <opbook/abi.h>
#include <opbook/error.h>

#include <initializer_list>

namespace opbook {

// A rank or a size that inference has not found yet. 0 is a real size.
inline constexpr int64_t kUnknown = OPBOOK_UNKNOWN;

class TShape {
 public:
  // A shape of which nothing is known. A scalar's shape is TShape::OfRank(0).
  TShape() { raw_.ndim = kUnknown; }
  TShape(std::initializer_list<int64_t> sizes) : TShape(sizes.begin(), sizes.end()) {}
  TShape(const int64_t* first, const int64_t* last);
  explicit TShape(const OpbookShape& raw) : raw_(raw) {}

  // A shape with `ndim` sizes, all unknown.
  static TShape OfRank(int ndim);

  // The rank; negative if it is unknown or the array is absent.
  int ndim() const { return static_cast<int>(raw_.ndim); }
  // True for an optional input that was not given.
  bool absent() const { return raw_.ndim == OPBOOK_ABSENT; }
  // True if the rank and every size are known.
  bool known() const;
  // The number of elements, or kUnknown.
  int64_t Size() const;

  // A negative axis counts from the end. An axis out of range, or of an unknown rank, is an error.
  int64_t operator[](int axis) const { return raw_.dims[Axis(axis)]; }
  int64_t& operator[](int axis) { return raw_.dims[Axis(axis)]; }
  // `axis`, checked and made non-negative.
  int Axis(int64_t axis) const;
  void push_back(int64_t size);

  const int64_t* begin() const { return raw_.dims; }
  const int64_t* end() const { return raw_.dims + (raw_.ndim > 0 ? raw_.ndim : 0); }
  const OpbookShape& detail_raw() const { return raw_; }

 private:
  OpbookShape raw_;
};

bool operator==(const TShape& a, const TShape& b);
inline bool operator!=(const TShape& a, const TShape& b) { return !(a == b); }

// For FInferShape: makes two shapes, or two sizes, equal, using whatever is known of either. If
// they disagree, the caller is told that `b` should have been `a`.
void Unify(TShape& a, TShape& b);
void Unify(int64_t& a, int64_t& b);

}  // namespace opbook

#endif  // OPBOOK_SHAPE_H_
