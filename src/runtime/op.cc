#include "op.h"

#include <cstring>
#include <set>

#include "error.h"

namespace opbook::runtime {
namespace {

template <class Struct>
const Struct& Checked(const Struct* item, const char* what) {
  // Version 1 is the oldest layout, so no struct may be shorter than it was then.
  if (!item || item->size < sizeof(Struct)) {
    Fail(OPBOOK_ERROR_LOAD, "an ", what, " is null, or its `size` is not set");
  }
  return *item;
}

const Attribute* FindKernel(const Op& op, std::string_view device) {
  const Attribute* stateful = op.Find("FStatefulCompute", device);
  const Attribute* plain = op.Find("FCompute", device);
  return !stateful || (stateful->device.empty() && plain && !plain->device.empty()) ? plain
                                                                                    : stateful;
}

// FBackward becomes the FCompute of an op of its own, so backward takes the usual call path.
const Op* MakeBackward(const Op& forward) {
  auto backward = std::make_unique<Op>();
  for (Attribute attribute : forward.attributes) {
    if (attribute.name != "FBackward") continue;
    attribute.name = "FCompute";
    backward->attributes.push_back(attribute);
  }
  if (backward->attributes.empty()) return nullptr;
  backward->name = "_backward_" + forward.name;
  backward->library = forward.library;
  backward->params = forward.params;
  backward->Finish();
  return backward.release();
}

}  // namespace

bool Attribute::MustBeFunction() const {
  static const std::set<std::string> kFunctions = {
      "FParseParams", "FInferShape", "FInferType", "FCreateOpState", "FCompute", "FStatefulCompute",
      "FBackward",    "FGradient",   "FJvp"};
  return kFunctions.count(name) > 0;
}

Op* Op::Copy(const OpbookOp& unchecked) {
  const OpbookOp& raw = Checked(&unchecked, "OpbookOp");
  auto op = std::make_unique<Op>();
  op->name = raw.name ? raw.name : "";
  op->doc = raw.doc ? raw.doc : "";
  for (int i = 0; i < raw.num_params; ++i) {
    op->params.push_back(Param::Copy(Checked(raw.params[i], "OpbookParam")));
  }
  for (int i = 0; i < raw.num_attributes; ++i) {
    const OpbookAttribute& attribute = Checked(raw.attributes[i], "OpbookAttribute");
    op->attributes.push_back({attribute.name ? attribute.name : "",
                              attribute.device ? attribute.device : "", attribute.function,
                              attribute.closure, Value::Copy(attribute.value)});
  }
  return op.release();
}

void Op::Finish() {
  if (!IsIdentifier(name)) {
    Fail(OPBOOK_ERROR_VALUE, "an op's name must be an identifier; got '", name, "'");
  }
  std::set<std::string> keywords;
  for (Param& param : params) {
    param.Finish(name);
    if (!keywords.insert(param.keyword).second) {
      Fail(OPBOOK_ERROR_VALUE, name, ": parameter '", param.keyword, "' is declared twice");
    }
  }
  for (const Attribute& attribute : attributes) {
    if (attribute.MustBeFunction() && !attribute.function) {
      Fail(OPBOOK_ERROR_VALUE, name, ": ", attribute.name, " must be a function");
    }
    has_front_end_kernel |=
        attribute.is_front_end && (attribute.IsKernel() || attribute.name == "FCreateOpState");
  }
  cpu_kernel = FindKernel(*this, "cpu");
  create_state = Find("FCreateOpState");
  takes_list = Find("TListInput") && Find("TListInput")->value.integer;
  is_ufunc = Find("TIsUfunc") != nullptr;
  is_formula = Find("TFormulaSource") != nullptr;
  backward = MakeBackward(*this);
}

const Attribute* Op::Find(std::string_view attribute, std::string_view device) const {
  const Attribute* general = nullptr;
  for (const Attribute& known : attributes) {
    if (known.name != attribute) continue;
    if (known.device == device) return &known;
    if (known.device.empty()) general = &known;
  }
  return general;
}

const Attribute& Op::Kernel(const char* device) const {
  // Every call comes here, and strcmp would be a twentieth of a small one's time.
  const bool is_cpu = device[0] == 'c' && device[1] == 'p' && device[2] == 'u' && !device[3];
  const Attribute* kernel = is_cpu ? cpu_kernel : FindKernel(*this, device);
  if (kernel) return *kernel;
  std::vector<std::string> devices;
  for (const Attribute& known : attributes) {
    if (known.name == "FCompute" || known.name == "FStatefulCompute") {
      devices.push_back(known.device);
    }
  }
  Fail(OPBOOK_ERROR_UNSUPPORTED, name, ": has no kernel for device '", device, "'; ",
       devices.empty() ? "give it a formula, set_forward or FCompute"
                       : "it has one for " + Join(devices, " and "));
}

std::string Op::FullName() const { return library->name + "::" + name; }

}  // namespace opbook::runtime
