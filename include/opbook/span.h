// Span: the list in which an op is handed its arrays, shapes, reqs or entries.
#ifndef OPBOOK_SPAN_H_
#define OPBOOK_SPAN_H_

#include <opbook/error.h>

namespace opbook {

// A view of consecutive items that it does not own. An index out of range is an error.
template <class T>
class Span {
 public:
  Span(T* items, int size, const char* what = "items") : items_(items), size_(size), what_(what) {}

  int size() const { return size_; }
  T* begin() const { return items_; }
  T* end() const { return items_ + size_; }
  T& operator[](int64_t index) const {
    if (index < 0 || index >= size_) detail::FailIndex(what_, index, size_);
    return items_[index];
  }

 private:
  T* items_;
  int size_;
  const char* what_;
};

}  // namespace opbook

#endif  // OPBOOK_SPAN_H_
