// How an op refuses bad input. Any exception may leave a callback: the caller gets it, with the
// op's name in front, and the next call works.
#ifndef OPBOOK_ERROR_H_
#define OPBOOK_ERROR_H_

#include <opbook/abi.h>

#include <cstdint>
#include <exception>
#include <string>
#include <type_traits>

// Throws unless `condition` holds; Python sees a ValueError. The other arguments are joined to
// make the message: strings, numbers, shapes and dtypes.
#define OPBOOK_CHECK(condition, ...)                                           \
  do {                                                                         \
    if (!(condition)) ::opbook::detail::Fail(OPBOOK_ERROR_VALUE, __VA_ARGS__); \
  } while (false)

namespace opbook {

class TShape;
enum class DType : int32_t;

// An op or a function that a kernel called by name has failed. A kernel may catch this. If it lets
// it go, or throws it again, the kernel's own caller gets the original exception.
class CallError : public std::exception {
 public:
  CallError(int status, const char* message) : status_(status), message_(message) {}
  const char* what() const noexcept override { return message_.c_str(); }
  int detail_status() const { return status_; }

 private:
  int status_;
  std::string message_;
};

namespace detail {

// One part of a message. It is rendered in compiled code, so a check costs a build almost nothing.
class Piece {
 public:
  Piece(const char* text) : kind_(kText), text_(text) {}
  Piece(const std::string& text) : Piece(text.c_str()) {}
  Piece(const TShape& shape) : kind_(kShape), shape_(&shape) {}
  Piece(DType dtype) : Piece(opbook_dtype_name(static_cast<int>(dtype))) {}
  Piece(double real) : kind_(kReal), real_(real) {}
  template <class T, std::enable_if_t<std::is_integral_v<T>, int> = 0>
  Piece(T integer) : kind_(kInteger), integer_(static_cast<int64_t>(integer)) {}

  std::string Render() const;

 private:
  enum { kText, kShape, kReal, kInteger } kind_;
  union {
    const char* text_;
    const TShape* shape_;
    double real_;
    int64_t integer_;
  };
};

[[noreturn]] void Throw(int kind, std::initializer_list<Piece> message);

template <class... Parts>
[[noreturn]] void Fail(int kind, const Parts&... parts) {
  Throw(kind, {Piece(parts)...});
}

[[noreturn]] void FailIndex(const char* what, int64_t index, int64_t size);

}  // namespace detail
}  // namespace opbook

#endif  // OPBOOK_ERROR_H_
