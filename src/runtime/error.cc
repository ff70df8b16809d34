#include "error.h"

#include <algorithm>
#include <numeric>

namespace opbook::runtime {
namespace {

size_t EditDistance(const std::string& a, const std::string& b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 0; i < a.size(); ++i) {
    size_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const size_t best = std::min({diagonal + (a[i] != b[j]), row[j] + 1, row[j + 1] + 1});
      diagonal = row[j + 1];
      row[j + 1] = best;
    }
  }
  return row.back();
}

}  // namespace

std::string Join(const std::vector<std::string>& items, const char* last) {
  std::string text;
  for (size_t i = 0; i < items.size(); ++i) {
    text += (i == 0 ? "" : i + 1 == items.size() ? last : ", ") + items[i];
  }
  return text;
}

std::string Suggest(const std::string& wrong, const std::vector<std::string>& names) {
  if (wrong.size() > 200) return "";
  const std::string* nearest = nullptr;
  size_t best = std::min(wrong.size(), 2 + wrong.size() / 4);
  for (const std::string& name : names) {
    const size_t distance = EditDistance(wrong, name);
    if (distance < best) {
      best = distance;
      nearest = &name;
    }
  }
  return nearest ? Str(" Did you mean '", *nearest, "'?") : "";
}

void Sink::Rethrow() {
  if (failure_) std::rethrow_exception(failure_);
  Fail(OPBOOK_ERROR_RUNTIME, subject_, ": a callback failed, and did not say why");
}

int Sink::Set(OpbookError* self, int kind, const char* message) noexcept {
  if (kind == OPBOOK_OK) kind = OPBOOK_ERROR_RUNTIME;
  Guard(self,
        [&] { Fail(kind, static_cast<Sink*>(self)->subject_, ": ", message ? message : ""); });
  return kind;
}

int Sink::Keep(OpbookError* error) noexcept {
  if (error->set != &Set) return error->set(error, OPBOOK_ERROR_RUNTIME, "the runtime failed");
  static_cast<Sink*>(error)->failure_ = std::current_exception();
  return OPBOOK_ERROR_RUNTIME;
}

}  // namespace opbook::runtime
