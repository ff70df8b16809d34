// One parameter of an op: its declaration, and the check of a value against it.
#pragma once

#include <string>
#include <vector>

#include "value.h"

namespace opbook::runtime {

bool IsIdentifier(const std::string& name);

// How a caller spells a name: with an underscore after it if Python or the call itself uses it.
std::string KeywordFor(const std::string& name);

struct Param {
  std::string name, keyword, doc;
  int type = OPBOOK_PARAM_ANY;
  int flags = 0;
  Value default_value, lower, upper;
  std::vector<std::string> choices;
  int64_t ndim = -1;

  static Param Copy(const OpbookParam& raw);

  // Checks the declaration itself, the default included, and sets `keyword`.
  void Finish(const std::string& op);

  // The value in the one form that the op receives, or an error that says what is accepted.
  Value Validate(const std::string& op, const Value& given) const;

  // Some value that is accepted, for showing the op's arrays before there is a call.
  Value Sample() const;

  // What is accepted, as in "a number from 0 to 1".
  std::string Expected() const;
};

}  // namespace opbook::runtime
