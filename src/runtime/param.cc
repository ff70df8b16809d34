#include "param.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "error.h"

namespace opbook::runtime {
namespace {

// Why a value was refused. Validate turns it into the message.
struct Refusal {
  int kind;
};
constexpr Refusal kWrongType{OPBOOK_ERROR_TYPE}, kWrongValue{OPBOOK_ERROR_VALUE};

bool IsFloat(int type) { return type == OPBOOK_PARAM_FLOAT32 || type == OPBOOK_PARAM_FLOAT64; }

bool IsList(const Param& param) {
  return param.type == OPBOOK_PARAM_SHAPE || (param.flags & OPBOOK_PARAM_TUPLE);
}

long double Magnitude(const Value& number) {
  return number.kind == OPBOOK_VALUE_FLOAT ? number.real : static_cast<long double>(number.integer);
}

// A float32 field is compared as a float32, so that 0.1 is within a bound written 0.1f.
void CheckBounds(const Param& param, const Value& number) {
  const auto seen = [&](const Value& value) -> long double {
    return param.type == OPBOOK_PARAM_FLOAT32 ? static_cast<float>(Magnitude(value))
                                              : Magnitude(value);
  };
  if (param.lower.kind && !(seen(number) >= seen(param.lower))) throw kWrongValue;
  if (param.upper.kind && !(seen(number) <= seen(param.upper))) throw kWrongValue;
}

Value AsNumber(const Param& param, Value number) {
  if (number.kind != OPBOOK_VALUE_INT && number.kind != OPBOOK_VALUE_FLOAT) throw kWrongType;
  if (IsFloat(param.type)) {
    number = Value::Float(static_cast<double>(Magnitude(number)));
    const bool overflows = std::isfinite(number.real) && std::fabs(number.real) > FLT_MAX;
    if (param.type == OPBOOK_PARAM_FLOAT32 && overflows) throw kWrongValue;
  } else {
    if (number.kind == OPBOOK_VALUE_FLOAT) {
      if (number.real != std::floor(number.real)) throw kWrongType;
      if (std::fabs(number.real) >= 0x1p63) throw kWrongValue;
      number = Value::Int(static_cast<int64_t>(number.real));
    }
    const bool overflows = number.integer < INT32_MIN || number.integer > INT32_MAX;
    if (param.type == OPBOOK_PARAM_INT32 && overflows) throw kWrongValue;
    if (param.type == OPBOOK_PARAM_SHAPE && number.integer < 0) throw kWrongValue;
  }
  CheckBounds(param, number);
  return number;
}

Value AsList(const Param& param, const Value& given) {
  Value list;
  list.kind = IsFloat(param.type) ? OPBOOK_VALUE_FLOATS : OPBOOK_VALUE_INTS;
  const auto append = [&](const Value& item) {
    const Value number = AsNumber(param, item);
    if (IsFloat(param.type)) {
      list.reals.push_back(number.real);
    } else {
      list.integers.push_back(number.integer);
    }
  };
  if (given.kind != OPBOOK_VALUE_INTS && given.kind != OPBOOK_VALUE_FLOATS) append(given);
  for (const int64_t item : given.integers) append(Value::Int(item));
  for (const double item : given.reals) append(Value::Float(item));
  const int64_t length = list.View().count;
  if (param.ndim >= 0 && length != param.ndim) throw kWrongValue;
  if (param.type == OPBOOK_PARAM_SHAPE && length > OPBOOK_MAX_NDIM) throw kWrongValue;
  return list;
}

Value Convert(const Param& param, const Value& given) {
  const bool optional = param.flags & OPBOOK_PARAM_OPTIONAL;
  const bool is_text = given.kind == OPBOOK_VALUE_STRING;
  if (given.kind == OPBOOK_VALUE_STRINGS) throw kWrongType;
  if (param.type == OPBOOK_PARAM_ANY || (optional && given.kind == OPBOOK_VALUE_NONE)) return given;
  if (param.type == OPBOOK_PARAM_STRING || param.type == OPBOOK_PARAM_ENUM) {
    if (!is_text) throw kWrongType;
    const auto& names = param.choices;
    if (names.empty() || std::count(names.begin(), names.end(), given.string)) return given;
    if (optional && given.string == "None") return Value();
    throw kWrongValue;
  }
  if (is_text) {
    const std::optional<Value> parsed = Value::Parse(given.string);
    if (!parsed) throw kWrongType;
    return Convert(param, *parsed);
  }
  if (param.type == OPBOOK_PARAM_BOOL) {
    const bool is_integer = given.kind == OPBOOK_VALUE_BOOL || given.kind == OPBOOK_VALUE_INT;
    if (!is_integer || (given.integer != 0 && given.integer != 1)) throw kWrongType;
    return Value::Int(given.integer, OPBOOK_VALUE_BOOL);
  }
  return IsList(param) ? AsList(param, given) : AsNumber(param, given);
}

}  // namespace

bool IsIdentifier(const std::string& name) {
  const auto is_letter = [](unsigned char c) {
    return c == '_' || c >= 0x80 || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z');
  };
  return !name.empty() && is_letter(name[0]) && std::all_of(name.begin(), name.end(), [&](char c) {
    return is_letter(c) || (c >= '0' && c <= '9');
  });
}

std::string KeywordFor(const std::string& name) {
  static const std::string taken =
      " out req train name key device False None True and as assert async await break class "
      "continue def del elif else except finally for from global if import in is lambda nonlocal "
      "not or pass raise return try while with yield ";
  return IsIdentifier(name) && taken.find(" " + name + " ") != std::string::npos ? name + "_"
                                                                                 : name;
}

Param Param::Copy(const OpbookParam& raw) {
  Param param;
  param.name = raw.name ? raw.name : "";
  param.doc = raw.doc ? raw.doc : "";
  param.type = raw.type;
  param.flags = raw.flags;
  param.default_value = Value::Copy(raw.default_value);
  param.lower = Value::Copy(raw.lower);
  param.upper = Value::Copy(raw.upper);
  param.choices = Value::Copy(raw.choices).strings;
  if (raw.ndim.kind == OPBOOK_VALUE_INT) param.ndim = raw.ndim.as.integer;
  return param;
}

void Param::Finish(const std::string& op) {
  const auto refuse = [&](const char* why) {
    Fail(OPBOOK_ERROR_VALUE, op, ": parameter '", name, "' ", why);
  };
  keyword = KeywordFor(name);
  if (!IsIdentifier(name)) refuse("needs a name that is an identifier");
  if (type < OPBOOK_PARAM_ANY || type > OPBOOK_PARAM_SHAPE) refuse("has an unknown type");
  if (type == OPBOOK_PARAM_ENUM && choices.empty()) refuse("is an enum with no values");
  const bool is_numeric =
      (type >= OPBOOK_PARAM_INT32 && type <= OPBOOK_PARAM_FLOAT64) || type == OPBOOK_PARAM_SHAPE;
  for (const Value* bound : {&lower, &upper}) {
    const bool is_number = bound->kind == OPBOOK_VALUE_INT || bound->kind == OPBOOK_VALUE_FLOAT;
    if (bound->kind && !(is_numeric && is_number)) refuse("has a bound, but is not numeric");
  }
  if ((flags & OPBOOK_PARAM_TUPLE) && !is_numeric) refuse("is a tuple, but not of numbers");
  if (ndim >= 0 && !IsList(*this)) refuse("has a length, but is no shape or tuple");
  if (flags & OPBOOK_PARAM_HAS_DEFAULT) {
    default_value = Validate(op + ": bad default", default_value);
  }
}

Value Param::Validate(const std::string& op, const Value& given) const {
  if (given.string.size() + given.integers.size() + given.reals.size() > kMaxValueSize) {
    Fail(OPBOOK_ERROR_VALUE, op, ": parameter '", keyword, "' is longer than the limit of ",
         kMaxValueSize);
  }
  try {
    return Convert(*this, given);
  } catch (const Refusal& refusal) {
    Fail(refusal.kind, op, ": parameter '", keyword, "' must be ", Expected(), "; got ",
         given.Shown());
  }
}

Value Param::Sample() const {
  if (type == OPBOOK_PARAM_ENUM) return Value::String(choices[0]);
  if (type == OPBOOK_PARAM_STRING) return Value::String("");
  const Value number = lower.kind ? lower : upper.kind ? upper : Value::Int(1);
  if (!IsList(*this)) return number;
  const std::vector<std::string> items(ndim < 0 ? 1 : ndim, number.Text());
  return Value::String(Str("(", Join(items), ")"));
}

std::string Param::Expected() const {
  static const char* const kNouns[] = {"number, a string or a tuple of numbers",
                                       "bool",
                                       "32-bit integer",
                                       "64-bit integer",
                                       "32-bit float",
                                       "float",
                                       "string",
                                       "",
                                       "non-negative integer"};
  std::string text = Str("a ", kNouns[type]);
  if (IsList(*this)) {
    text = Str("a tuple of ", ndim >= 0 ? Str(ndim, " ") : "", kNouns[type], ndim == 1 ? "" : "s");
  }
  if (type == OPBOOK_PARAM_ENUM) {
    std::vector<std::string> quoted;
    for (const std::string& choice : choices) quoted.push_back("'" + choice + "'");
    text = Join(quoted, " or ");
  }
  if (lower.kind && upper.kind) {
    text += Str(" from ", lower.Text(), " to ", upper.Text());
  } else if (lower.kind || upper.kind) {
    text += lower.kind ? " of at least " + lower.Text() : " of at most " + upper.Text();
  }
  return flags & OPBOOK_PARAM_OPTIONAL ? text + ", or None" : text;
}

}  // namespace opbook::runtime
