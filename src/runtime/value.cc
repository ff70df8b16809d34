#include "value.h"

#include <charconv>
#include <string_view>

#include "error.h"

namespace opbook::runtime {
namespace {

std::string FloatText(double real) {
  char digits[32];
  const std::string text(digits, std::to_chars(digits, digits + sizeof digits, real).ptr);
  return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
}

std::string_view Trim(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t\r\n");
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(" \t\r\n") - first + 1);
}

template <class Number>
bool ParseWhole(std::string_view text, Number* number) {
  const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), *number);
  return problem == std::errc() && end == text.data() + text.size();
}

std::optional<Value> ParseNumber(std::string_view text) {
  if (text.size() > 1 && text[0] == '+' && text[1] != '-') text.remove_prefix(1);
  if (int64_t integer; ParseWhole(text, &integer)) return Value::Int(integer);
  if (double real; ParseWhole(text, &real)) return Value::Float(real);
  return std::nullopt;
}

std::optional<Value> ParseItems(std::string_view text) {
  Value list;
  list.kind = OPBOOK_VALUE_INTS;
  while (!Trim(text).empty()) {
    const size_t comma = text.find(',');
    const std::optional<Value> item = ParseNumber(Trim(text.substr(0, comma)));
    if (!item) return std::nullopt;
    const bool is_float = item->kind == OPBOOK_VALUE_FLOAT;
    if (is_float) list.kind = OPBOOK_VALUE_FLOATS;
    list.integers.push_back(item->integer);
    list.reals.push_back(is_float ? item->real : static_cast<double>(item->integer));
    text.remove_prefix(comma == std::string_view::npos ? text.size() : comma + 1);
  }
  if (list.kind == OPBOOK_VALUE_INTS) list.reals.clear();
  if (list.kind == OPBOOK_VALUE_FLOATS) list.integers.clear();
  return list;
}

}  // namespace

Value Value::Copy(const OpbookValue& raw) {
  if (raw.kind < OPBOOK_VALUE_NONE || raw.kind > OPBOOK_VALUE_STRINGS || raw.count < 0) {
    Fail(OPBOOK_ERROR_VALUE, "an OpbookValue has kind ", raw.kind, " and count ", raw.count);
  }
  const bool points =
      raw.kind == OPBOOK_VALUE_STRING || (raw.kind > OPBOOK_VALUE_STRING && raw.count);
  if (points && !raw.as.string) Fail(OPBOOK_ERROR_VALUE, "an OpbookValue holds a null pointer");
  Value value;
  value.kind = raw.kind;
  switch (raw.kind) {
    case OPBOOK_VALUE_BOOL:
    case OPBOOK_VALUE_INT:
      value.integer = raw.as.integer;
      break;
    case OPBOOK_VALUE_FLOAT:
      value.real = raw.as.real;
      break;
    case OPBOOK_VALUE_STRING:
      value.string = raw.as.string;
      break;
    case OPBOOK_VALUE_INTS:
      value.integers.assign(raw.as.integers, raw.as.integers + raw.count);
      break;
    case OPBOOK_VALUE_FLOATS:
      value.reals.assign(raw.as.reals, raw.as.reals + raw.count);
      break;
    case OPBOOK_VALUE_STRINGS:
      for (int i = 0; i < raw.count; ++i) {
        value.strings.push_back(raw.as.strings[i] ? raw.as.strings[i] : "");
      }
  }
  return value;
}

Value Value::Int(int64_t integer, int kind) {
  Value value;
  value.kind = kind;
  value.integer = integer;
  return value;
}

Value Value::Float(double real) {
  Value value;
  value.kind = OPBOOK_VALUE_FLOAT;
  value.real = real;
  return value;
}

Value Value::String(std::string string) {
  Value value;
  value.kind = OPBOOK_VALUE_STRING;
  value.string = std::move(string);
  return value;
}

OpbookValue Value::View() const {
  OpbookValue raw{kind, static_cast<int32_t>(integers.size() + reals.size()), {integer}};
  if (kind == OPBOOK_VALUE_FLOAT) raw.as.real = real;
  if (kind == OPBOOK_VALUE_STRING) raw.as.string = string.c_str();
  if (kind == OPBOOK_VALUE_INTS) raw.as.integers = integers.data();
  if (kind == OPBOOK_VALUE_FLOATS) raw.as.reals = reals.data();
  return raw;
}

std::string Value::Text() const {
  switch (kind) {
    case OPBOOK_VALUE_NONE:
      return "None";
    case OPBOOK_VALUE_BOOL:
      return integer ? "True" : "False";
    case OPBOOK_VALUE_INT:
      return std::to_string(integer);
    case OPBOOK_VALUE_FLOAT:
      return FloatText(real);
    case OPBOOK_VALUE_STRING:
      return string;
  }
  std::vector<std::string> items;
  for (const int64_t item : integers) items.push_back(std::to_string(item));
  for (const double item : reals) items.push_back(FloatText(item));
  for (const std::string& item : strings) items.push_back("'" + item + "'");
  return Str("(", Join(items), items.size() == 1 ? ",)" : ")");
}

std::string Value::Shown() const {
  std::string text = Text();
  if (text.size() > 80) text = text.substr(0, 77) + "...";
  return kind == OPBOOK_VALUE_STRING ? "'" + text + "'" : text;
}

std::optional<Value> Value::Parse(const std::string& whole) {
  const std::string_view text = Trim(whole);
  if (text == "None") return Value();
  if (text == "True" || text == "true") return Int(1, OPBOOK_VALUE_BOOL);
  if (text == "False" || text == "false") return Int(0, OPBOOK_VALUE_BOOL);
  if (text.size() >= 2 &&
      ((text[0] == '(' && text.back() == ')') || (text[0] == '[' && text.back() == ']'))) {
    return ParseItems(text.substr(1, text.size() - 2));
  }
  return ParseNumber(text);
}

}  // namespace opbook::runtime
