#include "python_context.h"

#include <opbook/random.h>

namespace opbook::bindings {

Invocation& PythonContext::Open() const {
  if (!invocation_)
    Fail(OPBOOK_ERROR_RUNTIME, op_, ": a resource lasts only as long as its kernel call");
  return *invocation_;
}

void PythonContext::FillRandom(py::handle object, bool normal, uint64_t stream) const {
  const RandomStream random(Open().RandomKey(), stream);
  auto* array = reinterpret_cast<PyArrayObject*>(object.ptr());
  if (!PyArray_Check(object.ptr()) || PyArray_TYPE(array) != NPY_FLOAT ||
      !PyArray_ISCARRAY(array)) {
    Fail(OPBOOK_ERROR_TYPE, op_, ": random numbers need a compact float32 array");
  }
  auto* out = static_cast<float*>(PyArray_DATA(array));
  if (!normal)
    return random.EachUniform(0, PyArray_SIZE(array), [=](int64_t i, float u) { out[i] = u; });
  for (int64_t i = 0, count = PyArray_SIZE(array); i < count; ++i) out[i] = random.Normal(i);
}

py::handle PythonContext::Scratch(int64_t bytes) const {
  return static_cast<PyObject*>(Open().Scratch(bytes).owner);
}

py::handle PythonContext::AllocateOutput(int index, py::handle shape) const {
  Open().AllocateOutput(index, ToShape(shape, Str(op_, ": an output's shape")));
  return static_cast<PyObject*>(Open().kernel_args().outputs[index].owner);
}

}  // namespace opbook::bindings
