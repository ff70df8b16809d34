#include "pattern.h"

#include <algorithm>

#include "error.h"
#include "param.h"
#include "tensor.h"

namespace opbook::runtime {

Pattern::Pattern(const std::string& text, const std::string& what) : text_(text) {
  if (text.empty()) return;
  const auto refuse = [&] {
    Fail(OPBOOK_ERROR_VALUE, what, " must have a shape pattern such as \"(n, 3)\" or \"(..., d)\"",
         "; got \"", text, "\"");
  };
  std::string rest = text;
  rest.erase(std::remove(rest.begin(), rest.end(), ' '), rest.end());
  if (rest.size() < 2 || rest[0] != '(' || rest.back() != ')') refuse();
  rest = rest.substr(1, rest.size() - 2);
  while (!rest.empty()) {
    const std::string word = rest.substr(0, rest.find(','));
    rest.erase(0, word.size() + 1);
    if (word == "..." && rest_at_ < 0) {
      rest_at_ = static_cast<int>(items_.size());
    } else if (IsIdentifier(word)) {
      items_.push_back({word, OPBOOK_UNKNOWN});
    } else {
      const std::optional<Value> size = Value::Parse(word);
      if (!size || size->kind != OPBOOK_VALUE_INT || size->integer < 0) refuse();
      items_.push_back({"", size->integer});
    }
    if (items_.size() > OPBOOK_MAX_NDIM) refuse();
  }
}

int64_t Pattern::SizeOf(const Item& item, const Bindings& bindings) const {
  const auto bound = bindings.sizes.find(item.name);
  return bound == bindings.sizes.end() ? item.size : bound->second;
}

OpbookShape Pattern::Expected(const Bindings& bindings) const {
  const int count = static_cast<int>(items_.size());
  const int64_t rest = rest_at_ < 0 ? 0 : bindings.rest.ndim;
  if (!stated() || rest < 0 || count + rest > OPBOOK_MAX_NDIM) return {OPBOOK_UNKNOWN, {}};
  OpbookShape shape{count + rest, {}};
  if (rest) std::copy_n(bindings.rest.dims, rest, shape.dims + rest_at_);
  for (int i = 0; i < count; ++i) {
    shape.dims[i < rest_at_ ? i : i + rest] = SizeOf(items_[i], bindings);
  }
  return shape;
}

std::string Pattern::Describe(const Bindings& bindings) const {
  std::vector<std::string> words;
  for (const Item& item : items_) {
    const int64_t size = SizeOf(item, bindings);
    words.push_back(size == OPBOOK_UNKNOWN ? item.name : Str(size));
  }
  if (rest_at_ >= 0 && bindings.rest.ndim < 0) words.insert(words.begin() + rest_at_, "...");
  for (int64_t axis = 0; rest_at_ >= 0 && axis < bindings.rest.ndim; ++axis) {
    const int64_t size = bindings.rest.dims[axis];
    words.insert(words.begin() + rest_at_ + axis, size == OPBOOK_UNKNOWN ? "?" : Str(size));
  }
  return Str("(", Join(words), words.size() == 1 && words[0] != "..." ? ",)" : ")");
}

bool Pattern::Learn(const OpbookShape& shape, Bindings& bindings) const {
  if (!stated() || shape.ndim < 0) return true;
  const int count = static_cast<int>(items_.size());
  const int64_t rest = shape.ndim - count;
  OpbookShape merged = Expected(bindings);
  if (rest < 0 || !Merge(merged, shape)) return false;
  if (rest_at_ >= 0) {
    OpbookShape run{rest, {}};
    std::copy_n(shape.dims + rest_at_, rest, run.dims);
    if (!Merge(bindings.rest, run)) return false;
  }
  for (int i = 0; i < count; ++i) {
    const int64_t size = shape.dims[i < rest_at_ ? i : i + rest];
    const int64_t known = SizeOf(items_[i], bindings);
    if (size == OPBOOK_UNKNOWN || items_[i].name == "_") continue;
    if (known != OPBOOK_UNKNOWN && known != size) return false;
    if (!items_[i].name.empty()) bindings.sizes[items_[i].name] = size;
  }
  return true;
}

}  // namespace opbook::runtime
