// Serves a native pass, from the Python object in opbook/_passes/native.py.
#include <pybind11/stl.h>

#include "python.h"

namespace opbook::bindings {
namespace {

py::tuple FromEntry(OpbookGraphEntry entry) { return py::make_tuple(entry.node, entry.output); }

class PassCall : public OpbookPassArgs {
 public:
  PassCall(const Node& node, py::handle graph, int node_number)
      : OpbookPassArgs{sizeof(OpbookPassArgs),
                       node.abi(),
                       node_number,
                       0,
                       List,
                       Describe,
                       Attribute,
                       MakeNode,
                       Replace,
                       Remove},
        graph_(graph) {}

 private:
  static PassCall& Of(OpbookPassArgs* args) { return *static_cast<PassCall*>(args); }

  template <class... Args>
  py::object Ask(const char* method, const Args&... arguments) const {
    return CallPython(graph_.attr(method), py::make_tuple(arguments...));
  }

  void KeepEntries(py::handle pairs) {
    entries_.clear();
    for (const auto& [node, output] : pairs.cast<std::vector<std::pair<int, int>>>())
      entries_.push_back({node, output});
  }

  static int List(OpbookPassArgs* args, int32_t which, OpbookGraphEntry of,
                  const OpbookGraphEntry** items, int32_t* count, OpbookError* error) {
    return Sink::Guard(error, [&] {
      PassCall& self = Of(args);
      static const char* const kMethods[] = {"nodes", "inputs", "outputs"};
      if (which < 0 || which > OPBOOK_LIST_USERS)
        Fail(OPBOOK_ERROR_VALUE, "a list must be one of OPBOOK_LIST_*; got ", which);
      self.KeepEntries(which == OPBOOK_LIST_USERS ? self.Ask("users", FromEntry(of))
                                                  : self.Ask(kMethods[which]));
      *items = self.entries_.data();
      *count = static_cast<int32_t>(self.entries_.size());
    });
  }

  static int Describe(OpbookPassArgs* args, int32_t number, const OpbookGraphNode** result,
                      OpbookError* error) {
    return Sink::Guard(error, [&] {
      PassCall& self = Of(args);
      const py::tuple told = self.Ask("describe", number);
      const Node* node = told[1].cast<const Node*>();  // The graph keeps it alive.
      self.name_ = told[0].cast<std::string>();
      self.KeepEntries(told[2]);
      self.params_.clear(), self.shapes_.clear(), self.dtypes_.clear();
      for (size_t i = 0; node && i < node->values().size(); ++i) {
        self.params_.push_back({node->op().params[i].name.c_str(), node->values()[i].View()});
      }
      for (const py::handle shape : told[3]) self.shapes_.push_back(ToShape(shape, self.name_));
      for (const py::handle dtype : told[4]) self.dtypes_.push_back(ToDType(dtype, self.name_));
      self.node_ = {sizeof self.node_,
                    self.name_.c_str(),
                    node ? node->name().c_str() : "",
                    node ? node->op().library->name.c_str() : "",
                    static_cast<int32_t>(self.params_.size()),
                    static_cast<int32_t>(self.entries_.size()),
                    static_cast<int32_t>(self.shapes_.size()),
                    told[5].cast<int32_t>(),
                    told[6].cast<bool>(),
                    self.params_.data(),
                    self.entries_.data(),
                    node ? node->signature().input_names.data() : nullptr,
                    self.shapes_.data(),
                    self.dtypes_.data()};
      *result = &self.node_;
    });
  }

  static int Attribute(OpbookPassArgs* args, int32_t number, const char* name, OpbookValue* value,
                       OpbookError* error) {
    return Sink::Guard(error, [&] {
      PassCall& self = Of(args);
      if (!ToValue(self.Ask("attribute", number, name), &self.value_)) self.value_ = Value();
      *value = self.value_.View();
    });
  }

  static int MakeNode(OpbookPassArgs* args, const char* op, const OpbookGraphEntry* inputs,
                      int32_t num_inputs, const OpbookNamedValue* params, int32_t num_params,
                      int32_t* made, OpbookError* error) {
    return Sink::Guard(error, [&] {
      py::list entries;
      py::dict values;
      for (int i = 0; i < num_inputs; ++i) entries.append(FromEntry(inputs[i]));
      for (int i = 0; i < num_params; ++i)
        values[py::str(KeywordFor(params[i].name))] = FromValue(Value::Copy(params[i].value));
      *made = Of(args).Ask("make_node", op, entries, values).cast<int32_t>();
    });
  }

  static int Replace(OpbookPassArgs* args, OpbookGraphEntry from, OpbookGraphEntry to,
                     OpbookError* error) {
    return Sink::Guard(error, [&] { Of(args).Ask("replace", FromEntry(from), FromEntry(to)); });
  }

  static int Remove(OpbookPassArgs* args, int32_t number, OpbookError* error) {
    return Sink::Guard(error, [&] { Of(args).Ask("remove", number); });
  }

  py::handle graph_;
  OpbookGraphNode node_{};
  std::string name_;
  Value value_;
  std::vector<OpbookGraphEntry> entries_;
  std::vector<OpbookNamedValue> params_;
  std::vector<OpbookShape> shapes_;
  std::vector<int32_t> dtypes_;
};

}  // namespace

void BindPasses(py::module_& module) {
  module.def("run_pass", [](const std::string& name, const Node& options, py::handle graph,
                            int subject) {
    const std::string shown = options.name().substr(options.name().find('_', 1) + 1);
    const runtime::Attribute* attribute = options.op().Find(name);
    if (!attribute || !attribute->function) Fail(OPBOOK_ERROR_TYPE, shown, ": has no ", name);
    PassCall call(options, graph, subject);
    Sink sink(shown);
    sink.Check(attribute->function(attribute->closure, static_cast<OpbookPassArgs*>(&call), &sink));
    return call.answer != 0;
  });
}

}  // namespace opbook::bindings
