#include "node_cache.h"

#include <algorithm>
#include <cstring>

#include "runtime/registry.h"

namespace opbook::bindings {
namespace {

bool IsPlain(PyObject* object) {
  return PyFloat_Check(object) || PyLong_Check(object) || PyUnicode_Check(object) ||
         object == Py_None ||
         (PyArray_IsScalar(object, Generic) && !PyArray_IsScalar(object, Void));
}

bool IsImmutable(PyObject* object) {
  if (!object || IsPlain(object)) return true;
  if (!PyTuple_CheckExact(object)) return false;
  PyObject** items = PySequence_Fast_ITEMS(object);
  return std::all_of(items, items + PyTuple_GET_SIZE(object), IsPlain);
}

// Stricter than ==, which takes 1 for True and 0.0 for -0.0. `known` is immutable.
bool Same(PyObject* known, PyObject* given) {
  if (known == given) return true;
  if (!known || !given || Py_TYPE(known) != Py_TYPE(given)) return false;
  if (PyFloat_Check(known)) {
    const double a = PyFloat_AS_DOUBLE(known), b = PyFloat_AS_DOUBLE(given);
    return std::memcmp(&a, &b, sizeof a) == 0;
  }
  if (PyTuple_CheckExact(known)) {
    PyObject **a = PySequence_Fast_ITEMS(known), **b = PySequence_Fast_ITEMS(given);
    return std::equal(a, a + PyTuple_GET_SIZE(known), b, b + PyTuple_GET_SIZE(given), Same);
  }
  return (PyLong_CheckExact(known) || PyUnicode_CheckExact(known)) &&
         PyObject_RichCompareBool(known, given, Py_EQ) == 1;
}

}  // namespace

NodeCache::Found NodeCache::Get(PyObject* const* params, int num_inputs) {
  const size_t count = op_.params.size();
  if (const uint64_t version = RegistryVersion(); version != version_ && !is_pinned_) {
    version_ = version;
    const std::vector<Entry> stale = std::exchange(entries_, {});
  }
  for (const Entry& entry : entries_) {
    size_t i = 0;
    while (i < count && Same(entry.params[i].ptr(), params[i])) ++i;
    if (i == count && entry.num_inputs == num_inputs) return entry.found;
  }

  Entry entry{{}, num_inputs, {}};
  NamedValues values;
  for (size_t i = 0; i < count; ++i) {
    entry.params.push_back(py::reinterpret_borrow<py::object>(params[i]));
    const Param& param = op_.params[i];
    if (params[i] && !ToValue(params[i], &values.emplace_back(param.keyword, Value()).second)) {
      Fail(OPBOOK_ERROR_TYPE, op_.name, ": parameter '", param.keyword, "' must be ",
           param.Expected(), "; got ", Shown(params[i]));
    }
  }
  const std::shared_ptr<const Node> node = Node::Create(op_, values, num_inputs);
  const Found found = entry.found = {FromNode(node), node.get()};
  if (!std::all_of(params, params + count, IsImmutable)) return found;
  // The entry that leaves is destroyed last, because that can run Python code which calls this op.
  if (entries_.size() < kSize) {
    entries_.push_back(std::move(entry));
  } else {
    std::swap(entries_[oldest_++ % kSize], entry);
  }
  return found;
}

}  // namespace opbook::bindings
