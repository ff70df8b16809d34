// An array whose length is set once. A short one needs no allocation, which keeps small calls fast.
#pragma once

#include <cstddef>
#include <memory>
#include <new>

namespace opbook::runtime {

template <class T, size_t kInline = 8>
class SmallArray {
 public:
  explicit SmallArray(size_t size)
      : items_(static_cast<T*>(size <= kInline ? inline_ : ::operator new(size * sizeof(T)))),
        size_(size) {
    std::uninitialized_default_construct_n(items_, size_);
  }
  SmallArray(const SmallArray&) = delete;
  SmallArray& operator=(const SmallArray&) = delete;
  ~SmallArray() {
    std::destroy_n(items_, size_);
    if (size_ > kInline) ::operator delete(items_);
  }

  size_t size() const { return size_; }
  T* data() const { return items_; }
  T* begin() const { return items_; }
  T* end() const { return items_ + size_; }
  T& operator[](size_t index) const { return items_[index]; }

 private:
  alignas(T) char inline_[kInline * sizeof(T)];
  T* items_;
  size_t size_;
};

}  // namespace opbook::runtime
