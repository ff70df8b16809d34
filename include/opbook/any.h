// Any: an object whose type only the op knows, such as its parsed parameters or its state.
#ifndef OPBOOK_ANY_H_
#define OPBOOK_ANY_H_

#include <utility>

namespace opbook {

class Any {
 public:
  Any() = default;
  Any(Any&& other) noexcept { Swap(other); }
  Any& operator=(Any&& other) noexcept {
    Swap(other);
    return *this;
  }
  ~Any() {
    if (object_) destroy_(object_);
  }

  template <class T, class... Args>
  static Any Create(Args&&... args) {
    Any any;
    any.object_ = new T(std::forward<Args>(args)...);
    any.type_ = &kTypeTag<T>;
    any.destroy_ = [](void* object) { delete static_cast<T*>(object); };
    return any;
  }

  // The object. It is an error if there is none, or if it is not a T.
  template <class T>
  T& get() const {
    if (type_ != &kTypeTag<T>) FailType();
    return *static_cast<T*>(object_);
  }

  // The object's address, or null, with no check.
  void* detail_address() const { return object_; }

 private:
  // Not const, so that no linker merges the tags of two types.
  template <class T>
  static inline char kTypeTag;

  [[noreturn]] void FailType() const;
  void Swap(Any& other) {
    std::swap(object_, other.object_);
    std::swap(type_, other.type_);
    std::swap(destroy_, other.destroy_);
  }

  void* object_ = nullptr;
  const char* type_ = nullptr;
  void (*destroy_)(void*) = nullptr;
};

// What FCreateOpState returns: OpStatePtr::Create<MyState>(arguments).
using OpStatePtr = Any;

}  // namespace opbook

#endif  // OPBOOK_ANY_H_
