// The base class of op objects. It is written against CPython's vectorcall protocol, because a
// pybind11 __call__ alone costs several times the whole of a small call.
#include <structmember.h>

#include <optional>

#include "invoke.h"
#include "node_cache.h"

namespace opbook::bindings {
namespace {

enum Keyword { kOut, kReq, kTrain, kName, kKey, kDevice, kNumKeywords };
constexpr const char* kKeywords[] = {"out", "req", "train", "name", "key", "device"};

// Takes the calls whose arguments are not all plain NumPy arrays.
PyObject* dispatch = nullptr;

// A shortcut past that, for a host's arrays. `unwrap` takes the inputs, and gives NumPy's views of
// them if the host has no interest in the call, or else None. `wrap` takes one output.
PyObject *shortcut_type = nullptr, *unwrap = nullptr, *wrap = nullptr;

// A call's arguments, sorted. All are borrowed, and null if they were not given.
struct Arguments {
  explicit Arguments(size_t num_params) : params(num_params) {
    std::fill(params.begin(), params.end(), nullptr);
  }
  PyObject* const* positional = nullptr;
  int num_positional = 0;
  PyObject* keywords[kNumKeywords] = {};
  SmallArray<PyObject*> params;
  std::vector<std::pair<std::string, PyObject*>> named_inputs;
};

class Callable {
 public:
  // An instance has fixed parameters, and state. A plain op has neither.
  Callable(const Op& op, const Node* instance)
      : op_(op), nodes_(op, instance), is_instance_(instance) {
    for (int i = 0; i < kNumKeywords; ++i) slots_[kKeywords[i]] = -1 - i;
    for (size_t i = 0; i < op.params.size(); ++i) {
      keywords_.push_back(Steal(PyUnicode_InternFromString(op.params[i].keyword.c_str())));
      slots_[keywords_.back()] = i;
      if (instance) fixed_params_.push_back(FromValue(instance->values()[i]));
    }
  }

  // With `only_sorts`, it returns the arguments that the dispatch function would be given.
  py::object Call(PyObject* const* args, int count, PyObject* names, bool only_sorts = false) {
    Arguments arguments(op_.params.size());
    Sort(args, count, names, arguments);
    NodeCache::Found found = nodes_.Get(arguments.params.data(), -1);
    py::list flat = py::reinterpret_steal<py::list>(py::handle());
    if (op_.takes_list) found = FlattenList(*found.node, arguments, flat);
    const Node& node = *found.node;
    SmallArray<PyObject*> inputs(node.num_inputs());
    PlaceInputs(node, arguments, inputs);

    PyObject** keywords = arguments.keywords;
    const std::optional<bool> train = ParseTrain(keywords[kTrain]);
    CallContext call_context{train ? *train : DefaultTrain(), ParseKey(keywords[kKey]), nullptr, 0};
    CheckName(keywords[kName]);
    if (is_instance_ && op_.create_state) {
      if (!state_) state_ = std::make_shared<State>(node.shared_from_this());
      call_context.state = state_;
    }
    if (!only_sorts) {
      if (IsPlain(inputs, keywords)) {
        return CallNode(node, inputs.data(), keywords[kOut], keywords[kReq], call_context, nullptr);
      }
      if (py::object result = TryShortcut(node, inputs, keywords, call_context)) return result;
    }
    const auto or_none = [](PyObject* object) { return py::handle(object ? object : Py_None); };
    py::list values;
    for (PyObject* input : inputs) values.append(or_none(input));
    py::tuple request =
        py::make_tuple(found.object, values, or_none(keywords[kOut]), or_none(keywords[kReq]),
                       train ? py::cast(*train) : py::none(), or_none(keywords[kName]),
                       call_context.key ? py::cast(*call_context.key) : py::none(),
                       call_context.state, or_none(keywords[kDevice]));
    return only_sorts ? request : CallPython(dispatch, request);
  }

  py::object Parse(const py::dict& params, int num_inputs) {
    SmallArray<PyObject*> values(op_.params.size());
    std::fill(values.begin(), values.end(), nullptr);
    for (const auto [name, value] : params) {
      const long slot = SlotOf(name.ptr());
      if (slot < 0) FailUnknown(py::str(name), {});
      values[slot] = value.ptr();
    }
    return nodes_.Get(values.data(), op_.takes_list ? num_inputs : -1).object;
  }

 private:
  static constexpr long kNoSlot = -1 - kNumKeywords;

  // A parameter's index, or -1 - Keyword.
  long SlotOf(PyObject* name) const {
    for (size_t i = 0; i < keywords_.size(); ++i) {
      if (keywords_[i].ptr() == name) return static_cast<long>(i);
    }
    PyObject* slot = PyDict_GetItemWithError(slots_.ptr(), name);
    return slot ? PyLong_AsLong(slot) : kNoSlot;
  }

  [[noreturn]] void FailUnknown(const std::string& name, std::vector<std::string> known) const {
    std::vector<std::string> params;
    for (const Param& param : op_.params) params.push_back(param.keyword);
    known.insert(known.begin(), params.begin(), params.end());
    known.insert(known.end(), kKeywords, kKeywords + kNumKeywords);
    known.erase(std::remove(known.begin(), known.end(), name), known.end());
    Fail(OPBOOK_ERROR_TYPE, op_.name, ": unknown parameter '", name, "'.", Suggest(name, known),
         params.empty() ? " The op has no parameters" : " Parameters: " + Join(params));
  }

  void Sort(PyObject* const* args, int count, PyObject* names, Arguments& arguments) {
    arguments.positional = args;
    arguments.num_positional = count;
    for (size_t i = 0; i < fixed_params_.size(); ++i) arguments.params[i] = fixed_params_[i].ptr();
    for (Py_ssize_t i = 0; names && i < PyTuple_GET_SIZE(names); ++i) {
      PyObject *name = PyTuple_GET_ITEM(names, i), *value = args[count + i];
      const long slot = SlotOf(name);
      if (slot == kNoSlot) {
        // A misspelt parameter is reported ahead of the missing one that it was meant for.
        if (Value ignored; !PyArray_CheckScalar(value) && !PyArray_Check(value) &&
                           value != Py_None && ToValue(value, &ignored) &&
                           !CouldBeInput(py::str(name))) {
          FailUnknown(py::str(name), {});
        }
        arguments.named_inputs.emplace_back(py::str(name), value);
      } else if (slot < 0) {
        arguments.keywords[-1 - slot] = value == Py_None ? nullptr : value;
      } else if (is_instance_) {
        Fail(OPBOOK_ERROR_TYPE, op_.name, ": parameter '", op_.params[slot].keyword,
             "' was fixed by instance(), and cannot be passed to a call");
      } else {
        arguments.params[slot] = value;
      }
    }
  }

  bool CouldBeInput(const std::string& keyword) const {
    const Attribute* names = op_.Find("FListInputNames");
    if (!names) return keyword == "data";
    const auto& known = names->value.strings;
    return names->function || std::any_of(known.begin(), known.end(), [&](const std::string& name) {
             return KeywordFor(name) == keyword;
           });
  }

  // A list may come as the trailing arguments, as one argument, or by name. Makes it the first.
  NodeCache::Found FlattenList(const Node& shortest, Arguments& arguments, py::list& flat) {
    const int start = shortest.signature().list_start;
    const std::string& keyword = shortest.signature().inputs[start].keyword;
    flat = py::list();
    const auto append = [&](PyObject* item, bool may_be_list) {
      if (may_be_list && (PyList_Check(item) || PyTuple_Check(item))) {
        flat.attr("extend")(py::handle(item));
      } else {
        flat.append(item);
      }
    };
    auto& named = arguments.named_inputs;
    const auto take_named = [&](const std::string& name) -> PyObject* {
      const auto found =
          std::find_if(named.begin(), named.end(), [&](auto& n) { return n.first == name; });
      PyObject* value = found == named.end() ? nullptr : found->second;
      if (value) named.erase(found);
      return value;
    };
    const int count = arguments.num_positional;
    for (int i = 0; i < count; ++i)
      append(arguments.positional[i], i == start && count == start + 1);
    for (int i = count; i < start; ++i) {
      PyObject* value = take_named(shortest.signature().inputs[i].keyword);
      flat.append(value ? value : Py_None);
    }
    if (PyObject* list = count <= start ? take_named(keyword) : nullptr) append(list, true);
    arguments.positional = PySequence_Fast_ITEMS(flat.ptr());
    arguments.num_positional = static_cast<int>(std::min<size_t>(flat.size(), INT32_MAX));
    return nodes_.Get(arguments.params.data(), arguments.num_positional);
  }

  void PlaceInputs(const Node& node, const Arguments& arguments,
                   SmallArray<PyObject*>& inputs) const {
    const std::vector<Argument>& declared = node.signature().inputs;
    if (arguments.num_positional > node.num_inputs()) {
      Fail(OPBOOK_ERROR_TYPE, op_.name, ": takes ", node.num_inputs(), " input",
           node.num_inputs() == 1 ? "" : "s", " (", node.signature().InputsText(), "); got ",
           arguments.num_positional, op_.params.empty() ? "" : ". Pass parameters by name");
    }
    for (int i = 0; i < node.num_inputs(); ++i) {
      inputs[i] = i < arguments.num_positional ? arguments.positional[i] : nullptr;
    }
    for (const auto& [name, value] : arguments.named_inputs) {
      size_t i = 0;
      while (i < declared.size() && declared[i].keyword != name) ++i;
      if (i == declared.size()) {
        std::vector<std::string> keywords;
        for (const Argument& input : declared) keywords.push_back(input.keyword);
        FailUnknown(name, keywords);
      }
      if (inputs[i]) Fail(OPBOOK_ERROR_TYPE, op_.name, ": input '", name, "' was given twice");
      inputs[i] = value;
    }
  }

  std::optional<bool> ParseTrain(PyObject* train) const {
    if (!train) return std::nullopt;
    Value flag;
    const bool is_integer =
        ToValue(train, &flag) && (flag.kind == OPBOOK_VALUE_BOOL || flag.kind == OPBOOK_VALUE_INT);
    if (!is_integer || (flag.integer != 0 && flag.integer != 1)) {
      Fail(OPBOOK_ERROR_TYPE, op_.name, ": train must be True, False or None; got ", Shown(train));
    }
    return flag.integer != 0;
  }

  std::optional<uint64_t> ParseKey(PyObject* key) const {
    if (!key) return std::nullopt;
    const auto index = py::reinterpret_steal<py::object>(PyNumber_Index(key));
    const uint64_t value = index ? PyLong_AsUnsignedLongLong(index.ptr()) : 0;
    if (PyErr_Occurred()) {
      PyErr_Clear();
      Fail(index ? OPBOOK_ERROR_VALUE : OPBOOK_ERROR_TYPE, op_.name,
           ": key must be an integer from 0 to 2**64 - 1; got ", Shown(key));
    }
    return value;
  }

  void CheckName(PyObject* name) const {
    if (name && (!PyUnicode_Check(name) || PyUnicode_GET_LENGTH(name) == 0)) {
      Fail(OPBOOK_ERROR_TYPE, op_.name, ": name must be a non-empty string; got ", Shown(name));
    }
  }

  static py::object TryShortcut(const Node& node, SmallArray<PyObject*>& inputs,
                                PyObject* const* keywords, CallContext& call_context) {
    const Signature& signature = node.signature();
    if (!shortcut_type || inputs.size() == 0 || std::count(inputs.begin(), inputs.end(), nullptr) ||
        !PyObject_TypeCheck(inputs[0], reinterpret_cast<PyTypeObject*>(shortcut_type)) ||
        keywords[kOut] || keywords[kReq] || keywords[kDevice] || signature.random ||
        !signature.aux.empty() || signature.num_visible != 1 || call_context.state ||
        node.op().has_front_end_kernel) {
      return {};
    }
    const py::object views =
        Steal(PyObject_Vectorcall(unwrap, inputs.data(), inputs.size(), nullptr));
    if (views.is_none()) return {};
    for (const py::handle view : views) {
      if (MayHaveLayoutToKeep(node.op(), view.ptr())) return {};
    }
    const py::object output =
        CallNode(node, PySequence_Fast_ITEMS(views.ptr()), nullptr, nullptr, call_context, nullptr);
    return Steal(PyObject_CallOneArg(wrap, output.ptr()));
  }

  // A ufunc's result lies in memory as its input does, which Python arranges.
  static bool MayHaveLayoutToKeep(const Op& op, PyObject* array) {
    return op.is_ufunc && !PyArray_IS_C_CONTIGUOUS(reinterpret_cast<PyArrayObject*>(array));
  }

  bool IsPlain(const SmallArray<PyObject*>& inputs, PyObject* const* keywords) const {
    bool has_input = false;
    for (PyObject* input : inputs) {
      if (!input || input == Py_None) continue;
      if (!PyArray_CheckExact(input) || MayHaveLayoutToKeep(op_, input)) return false;
      has_input = true;
    }
    // With no input to show it, a name is what asks for a symbol.
    return (has_input || !keywords[kName]) && !keywords[kDevice] &&
           (!keywords[kOut] || PyArray_CheckExact(keywords[kOut]));
  }

  const Op& op_;
  NodeCache nodes_;
  py::dict slots_;
  std::vector<py::object> keywords_;  // of the parameters, interned as those in source code are
  bool is_instance_;
  std::vector<py::object> fixed_params_;
  std::shared_ptr<State> state_;
};

struct Object {
  PyObject_HEAD;
  vectorcallfunc vectorcall;
  Callable* callable;
};

Callable& CallableOf(PyObject* self) { return *reinterpret_cast<Object*>(self)->callable; }

template <class Body>
PyObject* Translated(const Body& body) {
  try {
    return body().release().ptr();
  } catch (const std::exception&) {
    RaiseCurrentException();
    return nullptr;
  }
}

PyObject* Vectorcall(PyObject* self, PyObject* const* args, size_t count, PyObject* names) {
  return Translated([&] {
    return CallableOf(self).Call(args, static_cast<int>(PyVectorcall_NARGS(count)), names);
  });
}

// Callable(definition, node or None)
PyObject* New(PyTypeObject* type, PyObject* args, PyObject*) {
  return Translated([&] {
    const auto given = py::reinterpret_borrow<py::tuple>(args);
    auto callable = std::make_unique<Callable>(
        given[0].cast<const Op&>(), given.size() > 1 ? given[1].cast<const Node*>() : nullptr);
    py::object self = Steal(type->tp_alloc(type, 0));
    auto* object = reinterpret_cast<Object*>(self.ptr());
    object->vectorcall = Vectorcall;
    object->callable = callable.release();
    // Before Python 3.12 a subclass does not inherit this flag.
    if (type->tp_call == PyVectorcall_Call) type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
    return self;
  });
}

void Dealloc(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  delete &CallableOf(self);
  type->tp_free(self);
  Py_DECREF(type);
}

// _parse(params, num_inputs)
PyObject* Parse(PyObject* self, PyObject* args) {
  return Translated([&] {
    const auto given = py::reinterpret_borrow<py::tuple>(args);
    return CallableOf(self).Parse(given[0].cast<py::dict>(), given[1].cast<int>());
  });
}

// _sort(*inputs, **keywords), for a host that takes a call whatever its arrays are.
PyObject* SortOnly(PyObject* self, PyObject* const* args, Py_ssize_t count, PyObject* names) {
  return Translated(
      [&] { return CallableOf(self).Call(args, static_cast<int>(count), names, true); });
}

// _rebind(definition). The old Callable is kept, because another thread may be inside it.
PyObject* Rebind(PyObject* self, PyObject* definition) {
  return Translated([&] {
    reinterpret_cast<Object*>(self)->callable =
        new Callable(py::handle(definition).cast<const Op&>(), nullptr);
    return py::none();
  });
}

}  // namespace

void BindCallable(py::module_& module) {
  static PyMemberDef members[] = {
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(Object, vectorcall), READONLY, nullptr}, {}};
  static PyMethodDef methods[] = {
      {"_parse", Parse, METH_VARARGS, nullptr},
      {"_rebind", Rebind, METH_O, nullptr},
      {"_sort", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(SortOnly)),
       METH_FASTCALL | METH_KEYWORDS, nullptr},
      {}};
  static PyType_Slot slots[] = {{Py_tp_new, reinterpret_cast<void*>(New)},
                                {Py_tp_dealloc, reinterpret_cast<void*>(Dealloc)},
                                {Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
                                {Py_tp_members, members},
                                {Py_tp_methods, methods},
                                {}};
  static PyType_Spec spec = {"opbook._core.Callable", sizeof(Object), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_VECTORCALL,
                             slots};
  module.attr("Callable") = Steal(PyType_FromSpec(&spec));
  module.def("set_shortcut", [](py::type type, py::object to_views, py::object to_host) {
    unwrap = to_views.release().ptr();
    wrap = to_host.release().ptr();
    shortcut_type = type.release().ptr();
  });
  module.def("set_dispatch", [](py::object function) { dispatch = function.release().ptr(); });
}

}  // namespace opbook::bindings
