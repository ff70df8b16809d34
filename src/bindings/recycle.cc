// The system must clear each page of new memory, which for a simple op takes as long as the op. So
// the last few large outputs that were freed are kept, for the next of the same size.
//
// A request that none of them fits first frees as much as it needs, so they do not add to the peak
// of the arrays that opbook makes. Every function here runs with the GIL.
#include "recycle.h"

#include <pybind11/stl.h>

#include <algorithm>
#include <cstdlib>
#include <deque>

namespace opbook::bindings {
namespace {

constexpr size_t kSmallest = 128 << 10, kMostBlocks = 16;

struct Block {
  void* memory;
  size_t bytes;
};

auto& kept = *new std::deque<Block>();  // oldest first
size_t kept_bytes = 0;

size_t Limit() {
  static const size_t bytes = [] {
    const char* setting = std::getenv("OPBOOK_RECYCLE_MB");
    return static_cast<size_t>(std::clamp(setting ? std::atol(setting) : 256L, 0L, 1L << 24)) << 20;
  }();
  return bytes;
}

const PyDataMemAllocator& Usual() {
  static const auto* handler = static_cast<PyDataMem_Handler*>(
      PyCapsule_GetPointer(PyDataMem_DefaultHandler, "mem_handler"));
  return handler->allocator;
}

size_t FreeOldest() {
  const Block block = kept.front();
  kept.pop_front();
  kept_bytes -= block.bytes;
  Usual().free(Usual().ctx, block.memory, block.bytes);
  return block.bytes;
}

void* Allocate(void*, size_t bytes) {
  for (size_t i = kept.size(); i-- > 0;) {  // The newest is the likeliest to be in a cache.
    const Block block = kept[i];
    if (block.bytes != bytes) continue;
    kept.erase(kept.begin() + i);
    kept_bytes -= bytes;
    return block.memory;
  }
  for (size_t freed = 0; freed < bytes && !kept.empty();) freed += FreeOldest();
  return Usual().malloc(Usual().ctx, bytes);
}

void Free(void*, void* memory, size_t bytes) {
  if (bytes < kSmallest || bytes > Limit()) return Usual().free(Usual().ctx, memory, bytes);
  while (kept.size() == kMostBlocks || kept_bytes + bytes > Limit()) FreeOldest();
  kept.push_back({memory, bytes});
  kept_bytes += bytes;
}

PyObject* Handler() {
  static PyDataMem_Handler handler{
      "opbook",
      1,
      {nullptr, Allocate,
       [](void*, size_t count, size_t size) { return Usual().calloc(Usual().ctx, count, size); },
       [](void*, void* memory, size_t bytes) {
         return Usual().realloc(Usual().ctx, memory, bytes);
       },
       Free}};
  static PyObject* const capsule = PyCapsule_New(&handler, "mem_handler", nullptr);
  return capsule;
}

}  // namespace

PyObject* NewRecycledArray(PyArray_Descr* descr, int ndim, const npy_intp* sizes) {
  double bytes = static_cast<double>(PyDataType_ELSIZE(descr));
  for (int axis = 0; axis < ndim; ++axis) bytes *= static_cast<double>(sizes[axis]);
  py::object outer;
  if (bytes >= kSmallest && Limit() > 0) {
    // A handler that the user has chosen stays.
    outer = py::reinterpret_steal<py::object>(PyDataMem_GetHandler());
    if (outer.ptr() == PyDataMem_DefaultHandler) Py_XDECREF(PyDataMem_SetHandler(Handler()));
  }
  PyObject* array =
      PyArray_NewFromDescr(&PyArray_Type, descr, ndim, sizes, nullptr, nullptr, 0, nullptr);
  if (outer) {
    const py::error_scope failure;
    Py_XDECREF(PyDataMem_SetHandler(outer.ptr()));
  }
  return array;
}

void BindRecycle(py::module_& module) {
  module.def("empty", [](const std::vector<npy_intp>& sizes, py::handle dtype) {
    PyArray_Descr* descr = nullptr;
    if (!PyArray_DescrConverter(dtype.ptr(), &descr)) throw py::error_already_set();
    return Steal(NewRecycledArray(descr, static_cast<int>(sizes.size()), sizes.data()));
  });
}

}  // namespace opbook::bindings
