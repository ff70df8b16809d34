// Memory for large arrays, which is used again when they are freed.
#pragma once

#include "python.h"

namespace opbook::bindings {

// A new, uninitialised array. It takes the reference to `descr`. Null, with an exception, on
// failure.
PyObject* NewRecycledArray(PyArray_Descr* descr, int ndim, const npy_intp* sizes);

}  // namespace opbook::bindings
