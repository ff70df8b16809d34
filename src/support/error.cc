// Messages, and exceptions on their way out of a library.
#include <charconv>
#include <stdexcept>

#include "support.h"

namespace opbook {
namespace detail {
namespace {

struct Failure : std::runtime_error {
  Failure(int failure_kind, const std::string& message)
      : std::runtime_error(message), kind(failure_kind) {}
  int kind;
};

}  // namespace

std::string Piece::Render() const {
  if (kind_ == kText) return text_;
  if (kind_ == kInteger) return std::to_string(integer_);
  if (kind_ == kReal) {
    char digits[32];
    return std::string(digits, std::to_chars(digits, digits + sizeof digits, real_).ptr);
  }
  if (shape_->ndim() < 0) return shape_->absent() ? "None" : "an unknown shape";
  std::string text = "(";
  for (const int64_t size : *shape_) text += (text.size() > 1 ? ", " : "") + std::to_string(size);
  return text + (shape_->ndim() == 1 ? ",)" : ")");
}

void Throw(int kind, std::initializer_list<Piece> message) {
  std::string text;
  for (const Piece& piece : message) text += piece.Render();
  throw Failure(kind, text);
}

void FailIndex(const char* what, int64_t index, int64_t size) {
  Fail(OPBOOK_ERROR_RUNTIME, "the op's code asked for ", what, "[", index, "], but there are ",
       size);
}

void FailSwitch(DType dtype) {
  Fail(OPBOOK_ERROR_TYPE, "the op declares ", dtype, ", but its kernel has no case for it");
}

int ReportCurrentException(OpbookError* error) noexcept {
  try {
    throw;
  } catch (const Reported& reported) {
    return reported.status;
  } catch (const CallError& reported) {
    return reported.detail_status();
  } catch (const Failure& failure) {
    return error->set(error, failure.kind, failure.what());
  } catch (const std::bad_alloc&) {
    return error->set(error, OPBOOK_ERROR_MEMORY, "out of memory");
  } catch (const std::invalid_argument& exception) {
    return error->set(error, OPBOOK_ERROR_VALUE, exception.what());
  } catch (const std::exception& exception) {
    return error->set(error, OPBOOK_ERROR_RUNTIME, exception.what());
  } catch (...) {
    return error->set(error, OPBOOK_ERROR_RUNTIME, "threw something that is no std::exception");
  }
}

}  // namespace detail

void Any::FailType() const {
  detail::Fail(OPBOOK_ERROR_RUNTIME,
               object_ ? "get<T>() was called with another type than set_params or "
                         "FCreateOpState gave"
                       : "get<T>() was called, but the op has no set_params or FCreateOpState");
}

}  // namespace opbook
