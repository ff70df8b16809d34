// Calls by name from a kernel, and the values that come back.
#include "support.h"

namespace opbook {
namespace {

void CheckCall(const OpbookComputeArgs* args, int status) {
  if (status != OPBOOK_OK) throw CallError(status, args->last_error(args));
}

OpbookTensor WithData(const TBlob& blob) {
  if (!blob.absent()) blob.bytes();  // It says why, if there is none.
  return blob.detail_raw();
}

[[noreturn]] void FailKind(const char* wanted, int kind) {
  const char* const names[] = {"None",     "a bool",     "an integer", "a float",
                               "a string", "a sequence", "a sequence", "a sequence"};
  detail::Fail(OPBOOK_ERROR_TYPE, "a value must be ", wanted, "; got ", names[kind]);
}

}  // namespace

TBlob OpContext::TempBlob(const TShape& shape, DType dtype) const {
  const OpbookTensor* tensor = nullptr;
  detail::Check(args_->scratch_tensor(args_, static_cast<int32_t>(dtype), &shape.detail_raw(),
                                      &tensor, error_));
  return TBlob(tensor, "a temporary array", "");
}

void OpContext::CallOp(const char* name, const std::vector<TBlob>& inputs,
                       const std::vector<TBlob>& outputs,
                       std::initializer_list<NamedValue> params) const {
  std::vector<OpbookTensor> given, outs;
  std::vector<OpbookNamedValue> values;
  for (const TBlob& blob : inputs) given.push_back(WithData(blob));
  for (const TBlob& blob : outputs) outs.push_back(WithData(blob));
  for (const NamedValue& param : params) values.push_back({param.name, param.value.detail_raw()});
  CheckCall(args_, args_->call_op(args_, name, given.data(), static_cast<int32_t>(given.size()),
                                  outs.data(), static_cast<int32_t>(outs.size()), values.data(),
                                  static_cast<int32_t>(values.size()), error_));
}

Value OpContext::Call(const char* name, std::initializer_list<detail::Argument> arguments) const {
  std::vector<OpbookArgument> given;
  for (const detail::Argument& argument : arguments) {
    if (argument.blob) WithData(*argument.blob);
    given.push_back(
        {argument.value.detail_raw(), argument.blob ? &argument.blob->detail_raw() : nullptr});
  }
  OpbookValue result{};
  CheckCall(args_, args_->call_function(args_, name, given.data(),
                                        static_cast<int32_t>(given.size()), &result, error_));
  return detail::CopyValue(result);
}

Value detail::CopyValue(const OpbookValue& result) {
  const auto& as = result.as;
  switch (result.kind) {
    case OPBOOK_VALUE_BOOL:
      return as.integer != 0;
    case OPBOOK_VALUE_INT:
      return as.integer;
    case OPBOOK_VALUE_FLOAT:
      return as.real;
    case OPBOOK_VALUE_STRING:
      return as.string;
    case OPBOOK_VALUE_INTS:
      return std::vector(as.integers, as.integers + result.count);
    case OPBOOK_VALUE_FLOATS:
      return std::vector(as.reals, as.reals + result.count);
  }
  return {};
}

int64_t Value::integer() const {
  if (scalar_.kind != OPBOOK_VALUE_INT && scalar_.kind != OPBOOK_VALUE_BOOL)
    FailKind("an integer", scalar_.kind);
  return scalar_.as.integer;
}

double Value::real() const {
  if (scalar_.kind == OPBOOK_VALUE_INT) return static_cast<double>(scalar_.as.integer);
  if (scalar_.kind != OPBOOK_VALUE_FLOAT) FailKind("a number", scalar_.kind);
  return scalar_.as.real;
}

std::string Value::text() const {
  if (scalar_.kind != OPBOOK_VALUE_STRING) FailKind("a string", scalar_.kind);
  return detail_raw().as.string;
}

std::vector<double> Value::reals() const {
  if (scalar_.kind == OPBOOK_VALUE_INTS) return {integers_.begin(), integers_.end()};
  if (scalar_.kind != OPBOOK_VALUE_FLOATS) FailKind("a sequence of numbers", scalar_.kind);
  return reals_;
}

}  // namespace opbook
