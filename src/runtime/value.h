// An OpbookValue that owns its contents, and its text form.
#pragma once

#include <opbook/abi.h>

#include <optional>
#include <string>
#include <vector>

namespace opbook::runtime {

// The most items in a tuple, and the most bytes in a string.
inline constexpr size_t kMaxValueSize = 1 << 20;

struct Value {
  int kind = OPBOOK_VALUE_NONE;
  int64_t integer = 0;
  double real = 0;
  std::string string;
  std::vector<int64_t> integers;
  std::vector<double> reals;
  std::vector<std::string> strings;

  static Value Copy(const OpbookValue& raw);
  static Value Int(int64_t integer, int kind = OPBOOK_VALUE_INT);
  static Value Float(double real);
  static Value String(std::string string);

  // Points into this object. A list of strings has no such view.
  OpbookValue View() const;

  // As Python would print it, so that Parse gives the value back.
  std::string Text() const;
  // The same with strings quoted and long values cut, for a message.
  std::string Shown() const;

  // Reads None, True, False, a number, or numbers in brackets. The locale plays no part.
  static std::optional<Value> Parse(const std::string& text);
};

}  // namespace opbook::runtime
