// Parameter structs: from declared fields to a schema, and from validated values to a struct.
#include "support.h"

namespace opbook {

Value::Value() : scalar_{} {}
Value::Value(const Value& other) = default;
Value& Value::operator=(const Value& other) = default;
Value::~Value() = default;

Value::Value(const char* text) : Value() {
  scalar_.kind = OPBOOK_VALUE_STRING;
  texts_.push_back(text);
}

Value::Value(const TShape& shape) : Value(std::vector<int64_t>(shape.begin(), shape.end())) {}

Value::Value(const std::vector<std::string>& texts) : Value() {
  scalar_.kind = OPBOOK_VALUE_STRINGS;
  texts_ = texts;
}

OpbookValue Value::detail_raw() const {
  OpbookValue raw = scalar_;
  raw.count = static_cast<int32_t>(integers_.size() + reals_.size());
  if (raw.kind == OPBOOK_VALUE_STRING) raw.as.string = texts_[0].c_str();
  if (raw.kind == OPBOOK_VALUE_INTS) raw.as.integers = integers_.data();
  if (raw.kind == OPBOOK_VALUE_FLOATS) raw.as.reals = reals_.data();
  if (raw.kind == OPBOOK_VALUE_STRINGS) {
    pointers_.clear();
    for (const std::string& text : texts_) pointers_.push_back(text.c_str());
    raw.count = static_cast<int32_t>(pointers_.size());
    raw.as.strings = pointers_.data();
  }
  return raw;
}

std::vector<std::pair<std::string, std::string>> NodeAttrs::dict() const {
  std::vector<std::pair<std::string, std::string>> items;
  for (int i = 0; i < node_->num_params; ++i) {
    const char* text = node_->param_text(node_, i);
    if (!text) throw std::bad_alloc();
    items.emplace_back(node_->param_names[i], text);
  }
  return items;
}

namespace detail {

FieldDraft* FieldList::Add(const char* name, void* member, int type, int flags, StoreField store) {
  auto* field = new FieldDraft();
  field->name = name;
  field->type = type;
  field->flags = flags;
  field->offset = static_cast<char*>(member) - static_cast<char*>(sample_);
  field->store = store;
  op_->fields.push_back(field);
  return field;
}

void SetField(FieldDraft* field, FieldPart part, const Value& value) {
  Value* const parts[] = {&field->doc, &field->default_value, &field->lower, &field->upper,
                          &field->ndim};
  *parts[static_cast<int>(part)] = value;
  if (part == FieldPart::kDefault) field->flags |= OPBOOK_PARAM_HAS_DEFAULT;
}

void AddChoice(FieldDraft* field, const char* name, int64_t value) {
  field->type = OPBOOK_PARAM_ENUM;
  field->choices.push_back(name);
  field->choice_values.push_back(value);
}

namespace {

// An enum crosses the boundary as its name, and is stored as its number.
OpbookValue Stored(const FieldDraft& field, const OpbookValue& value) {
  if (value.kind == OPBOOK_VALUE_STRING) {
    for (size_t i = 0; i < field.choices.size(); ++i) {
      if (field.choices[i] == value.as.string) return Value(field.choice_values[i]).detail_raw();
    }
  }
  return value;
}

void NameDefaultChoice(FieldDraft* field) {
  const OpbookValue number = field->default_value.detail_raw();
  if (number.kind != OPBOOK_VALUE_INT) return;
  for (size_t i = 0; i < field->choices.size(); ++i) {
    if (field->choice_values[i] == number.as.integer) field->default_value = field->choices[i];
  }
}

void Parse(void* closure, OpbookCreateArgs& args, OpbookError*) {
  const auto& op = *static_cast<const OpDraft*>(closure);
  auto attrs = std::make_unique<NodeAttrs>(args.node);
  if (op.params.create) attrs->parsed = op.params.create();
  for (size_t i = 0; i < op.fields.size(); ++i) {
    const FieldDraft& field = *op.fields[i];
    char* member = static_cast<char*>(attrs->parsed.detail_address()) + field.offset;
    field.store(member, Stored(field, args.node->params[i]));
  }
  Release(args, std::move(attrs));
}

}  // namespace

std::vector<const OpbookParam*> FinishParams(OpDraft* op) {
  if (op->formula_of) op->params = op->formula_of->params;
  if (op->params.create) {
    const Any sample = op->params.create();
    FieldList fields(op, sample.detail_address());
    op->params.declare(sample.detail_address(), fields);
  }
  op->Set("FParseParams", nullptr, Guarded<OpbookCreateArgs, Parse>, op);

  std::vector<const OpbookParam*> schema;
  for (FieldDraft* field : op->fields) {
    NameDefaultChoice(field);
    const Value* choices = field->choices.empty() ? new Value() : new Value(field->choices);
    schema.push_back(new OpbookParam{
        sizeof(OpbookParam), field->name.c_str(), field->doc.detail_raw().as.string, field->type,
        field->flags, field->default_value.detail_raw(), field->lower.detail_raw(),
        field->upper.detail_raw(), choices->detail_raw(), field->ndim.detail_raw()});
  }
  return schema;
}

}  // namespace detail
}  // namespace opbook
