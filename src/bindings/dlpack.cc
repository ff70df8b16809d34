// A NumPy view of another library's array. NumPy's own from_dlpack has no bfloat16 and is slow, and
// PyTorch's numpy() forbids for good that the tensor's storage be resized.
#include "arrays.h"

namespace opbook::bindings {
namespace {

// The layout of DLPack 1.x's table of C functions. Of these only `describe` is called.
struct Exchange {
  uint32_t major, minor;
  const void *older, *allocate, *from_object, *to_object;
  int (*describe)(void* object, void* tensor);
};

const Exchange* ExchangeOf(py::handle object) {
  static PyObject* const kName = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  const py::object capsule = py::getattr(py::type::handle_of(object), kName, py::none());
  if (!PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api")) return nullptr;
  const auto* table =
      static_cast<const Exchange*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  return table->major == 1 && table->describe ? table : nullptr;
}

py::object View(py::handle object) {
  OpbookTensor tensor{};
  auto owner = py::reinterpret_borrow<py::object>(object);
  if (const Exchange* exchange = ExchangeOf(object)) {
    if (exchange->describe(object.ptr(), &tensor) != 0) throw py::error_already_set();
  } else {
    owner = object.attr("__dlpack__")();  // A capsule that nobody claims frees its tensor.
    const void* managed = PyCapsule_GetPointer(owner.ptr(), "dltensor");
    if (!managed) throw py::error_already_set();
    std::memcpy(&tensor, managed, offsetof(OpbookTensor, owner));
  }
  return ViewOf(tensor, owner);
}

}  // namespace

void BindDLPack(py::module_& module) { module.def("view", &View); }

}  // namespace opbook::bindings
