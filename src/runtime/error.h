// The runtime's exception, and how the failure of a C callback becomes one.
#pragma once

#include <opbook/abi.h>

#include <exception>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

namespace opbook::runtime {

class Error : public std::runtime_error {
 public:
  Error(int kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  int kind() const { return kind_; }

 private:
  int kind_;
};

template <class... Parts>
std::string Str(const Parts&... parts) {
  std::string text;
  const auto append = [&](const auto& part) {
    if constexpr (std::is_integral_v<std::decay_t<decltype(part)>>) {
      text += std::to_string(part);
    } else {
      text += part;
    }
  };
  (append(parts), ...);
  return text;
}

template <class... Parts>
[[noreturn]] void Fail(int kind, const Parts&... parts) {
  throw Error(kind, Str(parts...));
}

// "a, b, c", or with last = " or ", "a, b or c".
std::string Join(const std::vector<std::string>& items, const char* last = ", ");

// " Did you mean 'x'?", or nothing if no name is close.
std::string Suggest(const std::string& wrong, const std::vector<std::string>& names);

// The OpbookError that the runtime hands to callbacks. It holds an exception, so one that began in
// the runtime or in Python comes back out of a library as it went in.
class Sink : public OpbookError {
 public:
  // `subject` goes in front of each message, and must outlive the sink.
  explicit Sink(const std::string& subject)
      : OpbookError{sizeof(OpbookError), &Set}, subject_(subject) {}

  void Check(int status) {
    if (status != OPBOOK_OK) Rethrow();
  }
  [[noreturn]] void Rethrow();
  const std::string& subject() const { return subject_; }

  // Runs the body of a function that C code calls: an exception goes into `error`.
  template <class Body>
  static int Guard(OpbookError* error, const Body& body) noexcept {
    try {
      body();
      return OPBOOK_OK;
    } catch (...) {
      return Keep(error);
    }
  }

 private:
  static int Set(OpbookError* self, int kind, const char* message) noexcept;
  static int Keep(OpbookError* error) noexcept;

  const std::string& subject_;
  std::exception_ptr failure_;
};

}  // namespace opbook::runtime
