// NumPy arrays as tensors, and NumPy as a device. A tensor's `owner` is its array.
#pragma once

#include "python.h"
#include "runtime/device.h"
#include "runtime/small_array.h"

namespace opbook::bindings {

const OpbookDeviceTable& NumpyDevice();

// Has the device call function(shape, dtype) for each compact array that it makes; None to stop.
void SetAllocator(py::object function);

// OPBOOK_UNKNOWN for a dtype that opbook lacks.
int DTypeOf(PyArray_Descr* descr);
PyArray_Descr* NewDescr(int dtype);

// A NumPy array over a tensor's memory, which `owner` keeps alive unless it is None.
py::object ViewOf(const OpbookTensor& tensor, py::handle owner);

// Tensors that describe Python objects, which they keep alive. The sizes are copied, because
// another thread can reshape an array while a kernel runs.
class Tensors {
 public:
  // `device` is null for NumPy's arrays, and otherwise the object that describes them.
  Tensors(size_t count, PyObject* device) : device_(device), tensors_(count), holders_(count) {}

  // `object` is an array; None or null, for an absent one; or, for an ignored input, a pair of a
  // shape and a dtype. `op` and `argument` are for messages.
  void SetInput(size_t index, PyObject* object, const std::string& op, const Argument& argument);
  void SetOut(size_t index, PyObject* object, const std::string& op, const Argument& output);

  const OpbookTensor* data() const { return tensors_.data(); }
  size_t size() const { return tensors_.size(); }

 private:
  struct Holder {
    py::object array;
    int64_t shape[OPBOOK_MAX_NDIM], strides[OPBOOK_MAX_NDIM];
  };

  void SetArray(size_t index, PyObject* object, const std::string& op, const char* name,
                int64_t dtypes, bool is_written);
  void SetDeviceArray(size_t index, const std::string& op, const char* name, int64_t dtypes);

  PyObject* device_;
  SmallArray<OpbookTensor> tensors_;
  SmallArray<Holder> holders_;
};

}  // namespace opbook::bindings
