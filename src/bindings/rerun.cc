// Runs an executor's program again, with no Python, while its arrays are as they were in kind.
// It does just what Program does in opbook/_graph/run.py, and declines whatever is unusual.
#include <pybind11/stl.h>

#include "invoke.h"
#include "recycle.h"
#include "watch.h"

namespace opbook::bindings {
namespace {

using Pairs = std::vector<std::pair<int, int>>;

struct Step {
  explicit Step(py::handle from)
      : name(from.attr("name")),
        node(from.attr("core").cast<std::shared_ptr<Node>>()),
        inputs(from.attr("inputs").cast<std::vector<int>>()),
        targets(from.attr("targets").cast<std::vector<int>>()),
        drops(from.attr("drops").cast<std::vector<int>>()),
        req(from.attr("req").cast<std::vector<int32_t>>()),
        outputs(from.attr("outputs").cast<Pairs>()),
        visit(from.attr("visit").cast<int>()),
        starts_visit(from.attr("starts_visit").cast<bool>()),
        train(from.attr("train").cast<std::optional<bool>>()),
        key(from.attr("key").cast<std::optional<uint64_t>>()),
        state(from.attr("state").cast<std::shared_ptr<State>>()) {}

  py::object name;
  std::shared_ptr<const Node> node;
  std::vector<int> inputs, targets, drops;
  std::vector<int32_t> req;
  Pairs outputs;
  int visit;
  bool starts_visit;
  std::optional<bool> train;
  std::optional<uint64_t> key;
  std::shared_ptr<State> state;
};

// A slot, the kind of array that it holds, and perhaps the dict and the key under which that is.
struct Place {
  explicit Place(const py::tuple& from)
      : slot(from[0].cast<int>()),
        shape(from[1].cast<std::vector<npy_intp>>()),
        dtype(from[2]),
        home(from[3]),
        name(from[4]) {}

  PyArray_Descr* descr() const { return reinterpret_cast<PyArray_Descr*>(dtype.ptr()); }
  PyObject* Find() const { return PyDict_GetItem(home.ptr(), name.ptr()); }

  bool Fits(PyObject* object) const {
    auto* array = reinterpret_cast<PyArrayObject*>(object);
    return object && PyArray_CheckExact(object) && PyArray_DESCR(array) == descr() &&
           std::equal(shape.begin(), shape.end(), PyArray_DIMS(array),
                      PyArray_DIMS(array) + PyArray_NDIM(array));
  }

  int slot;
  std::vector<npy_intp> shape;
  py::object dtype, home, name;
};

template <class Item, class From = py::handle>
std::vector<Item> Each(const py::list& items) {
  std::vector<Item> made;
  for (const py::handle item : items) made.emplace_back(item.cast<From>());
  return made;
}

class Rerun {
 public:
  Rerun(bool train, const py::list& start, const py::list& forward, const py::list& backward,
        const py::dict& places, std::vector<int> heads, std::vector<int> exposed,
        Workspace& workspace)
      : train_(train),
        start_(start),
        forward_(Each<Step, py::object>(forward)),
        backward_(Each<Step, py::object>(backward)),
        variables_(Each<Place, py::tuple>(places["variables"])),
        leaving_(Each<Place, py::tuple>(places["leaving"])),
        seeds_(Each<Place, py::tuple>(places["seeds"])),
        grads_(Each<Place, py::tuple>(places["grads"])),
        heads_(std::move(heads)),
        exposed_(std::move(exposed)),
        workspace_(workspace) {}

  // The outputs; or None, having done nothing, if an array is of another kind. `fed` takes the
  // place of what is bound.
  py::object Forward(const py::dict& fed) {
    size_t replaced = 0;
    for (const Place& variable : variables_) {
      PyObject* given = fed.empty() ? nullptr : PyDict_GetItem(fed.ptr(), variable.name.ptr());
      replaced += given != nullptr;
      if (!variable.Fits(given ? given : variable.Find())) return py::none();
    }
    if (replaced != fed.size()) return py::none();
    Forget();
    py::list values = Copy(start_);
    for (const Place& variable : variables_) {
      if (replaced && fed.contains(variable.name))
        variable.home[variable.name] = fed[variable.name];
      values[variable.slot] = py::handle(variable.Find());
    }
    for (const Place& output : leaving_) {
      output.dtype.inc_ref();
      values[output.slot] =
          Steal(NewRecycledArray(output.descr(), output.shape.size(), output.shape.data()));
    }
    visits_.resize(values.size());
    Run(forward_, values);
    py::tuple outputs(heads_.size());
    for (size_t i = 0; i < heads_.size(); ++i) outputs[i] = values[heads_[i]];
    if (train_) {
      py::list exposed(exposed_.size());
      for (size_t i = 0; i < exposed_.size(); ++i) exposed[i] = values[exposed_[i]];
      watch_.emplace(exposed, py::none());
      values_ = std::move(values);
    }
    return std::move(outputs);
  }

  // Returns false, having done nothing, unless all is plain.
  bool Backward(py::handle seed) {
    if (seeds_.size() != 1 || !seeds_[0].Fits(seed.ptr()) || Changed() >= 0) return false;
    auto* array = reinterpret_cast<PyArrayObject*>(seed.ptr());
    for (const Place& grad : grads_) {
      // A seed that is one of the gradients, or may be a view of one, needs a copy.
      auto* own = reinterpret_cast<PyArrayObject*>(grad.Find());
      if (!grad.Fits(grad.Find()) || !AreApart(array, own)) return false;
    }
    py::list values = Copy(values_);
    values[seeds_[0].slot] = seed;
    for (const Place& grad : grads_) values[grad.slot] = py::handle(grad.Find());
    Run(backward_, values);
    return true;
  }

  int Changed() { return watch_.value().Changed(); }

  // The values from which Program.backward can go on.
  py::list Values() const {
    py::list values = Copy(values_);
    for (const Step& step : forward_) values[step.visit] = py::cast(visits_[step.visit]);
    return values;
  }

  void Forget() {
    watch_.reset();
    values_ = py::none();
  }

 private:
  static py::list Copy(py::handle list) {
    return Steal(PyList_GetSlice(list.ptr(), 0, PY_SSIZE_T_MAX));
  }

  static bool AreApart(PyArrayObject* a, PyArrayObject* b) {
    return PyArray_IS_C_CONTIGUOUS(a) && PyArray_IS_C_CONTIGUOUS(b) &&
           (PyArray_BYTES(a) + PyArray_NBYTES(a) <= PyArray_BYTES(b) ||
            PyArray_BYTES(b) + PyArray_NBYTES(b) <= PyArray_BYTES(a));
  }

  void Run(const std::vector<Step>& steps, py::list& values) {
    for (const Step& step : steps) {
      if (step.starts_visit)
        visits_[step.visit] = {step.train.value_or(train_), step.key, step.state, 0};
      SmallArray<PyObject*> inputs(step.inputs.size()), targets(step.targets.size());
      SmallArray<py::object> results(step.targets.size());
      for (size_t i = 0; i < inputs.size(); ++i)
        inputs[i] = PyList_GET_ITEM(values.ptr(), step.inputs[i]);
      for (size_t i = 0; i < targets.size(); ++i)
        targets[i] = PyList_GET_ITEM(values.ptr(), step.targets[i]);
      try {
        InvokeInto(*step.node, inputs.data(), targets.data(), step.req.data(), visits_[step.visit],
                   &workspace_, nullptr, results.data());
      } catch (const std::exception&) {
        RaiseCurrentException();
        py::error_already_set error;
        error.value().attr("add_note")(py::str("In node {!r}.").format(step.name));
        throw error;
      }
      for (const auto& [output, slot] : step.outputs) values[slot] = results[output];
      for (const int slot : step.drops) values[slot] = py::none();
    }
  }

  bool train_;
  py::list start_;
  std::vector<Step> forward_, backward_;
  std::vector<Place> variables_, leaving_, seeds_, grads_;
  std::vector<int> heads_, exposed_;
  Workspace& workspace_;
  // What the last forward left.
  py::object values_ = py::none();
  std::vector<Visit> visits_;
  std::optional<Watch> watch_;
};

}  // namespace

void BindRerun(py::module_& module) {
  py::class_<Rerun>(module, "Rerun")
      .def(py::init<bool, py::list, py::list, py::list, py::dict, std::vector<int>,
                    std::vector<int>, Workspace&>(),
           py::keep_alive<1, 9>())
      .def("forward", &Rerun::Forward)
      .def("backward", &Rerun::Backward)
      .def("changed", &Rerun::Changed)
      .def("values", &Rerun::Values)
      .def("forget", &Rerun::Forget);
}

}  // namespace opbook::bindings
