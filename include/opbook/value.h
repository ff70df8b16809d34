// Value: a parameter, or a function's argument or result. It is made implicitly, as in {"a", 2.0}.
#ifndef OPBOOK_VALUE_H_
#define OPBOOK_VALUE_H_

#include <opbook/abi.h>
#include <opbook/shape.h>

#include <optional>
#include <string>
#include <type_traits>
#include <vector>

namespace opbook {

class Value {
 public:
  Value();
  Value(std::nullopt_t) : Value() {}
  Value(const char* text);
  Value(const std::string& text) : Value(text.c_str()) {}
  Value(const TShape& shape);
  template <class T, std::enable_if_t<std::is_arithmetic_v<T> || std::is_enum_v<T>, int> = 0>
  Value(T number) : Value() {
    if constexpr (std::is_floating_point_v<T>) {
      scalar_.kind = OPBOOK_VALUE_FLOAT;
      scalar_.as.real = number;
    } else {
      scalar_.kind = std::is_same_v<T, bool> ? OPBOOK_VALUE_BOOL : OPBOOK_VALUE_INT;
      scalar_.as.integer = static_cast<int64_t>(number);
    }
  }
  template <class T>
  Value(const std::vector<T>& numbers) : Value() {
    if constexpr (std::is_floating_point_v<T>) {
      scalar_.kind = OPBOOK_VALUE_FLOATS;
      reals_.assign(numbers.begin(), numbers.end());
    } else {
      scalar_.kind = OPBOOK_VALUE_INTS;
      integers_.assign(numbers.begin(), numbers.end());
    }
  }
  Value(const std::vector<std::string>& texts);
  template <class T>
  Value(const std::optional<T>& maybe) : Value(maybe ? Value(*maybe) : Value()) {}

  Value(const Value& other);
  Value& operator=(const Value& other);
  ~Value();

  // Each is an error if the value is of another kind. An integer is a real number too.
  bool is_none() const { return scalar_.kind == OPBOOK_VALUE_NONE; }
  int64_t integer() const;
  double real() const;
  std::string text() const;
  std::vector<double> reals() const;

  // Points into this object.
  OpbookValue detail_raw() const;

 private:
  OpbookValue scalar_;
  std::vector<int64_t> integers_;
  std::vector<double> reals_;
  std::vector<std::string> texts_;
  mutable std::vector<const char*> pointers_;
};

struct NamedValue {
  const char* name;
  Value value;
};

}  // namespace opbook

#endif  // OPBOOK_VALUE_H_
