// For a project's bindings.cc: turns its op library into a Python module.
#ifndef OPBOOK_PYBIND_H_
#define OPBOOK_PYBIND_H_

#include <pybind11/pybind11.h>

namespace opbook {

// Loads the ops that were linked into this module, in the build that suits the CPU, as a library
// named after the package. Each op becomes an attribute of the module, and `library` holds them
// all.
inline void ExportOps(pybind11::module_& module) {
  pybind11::module_::import("opbook._library").attr("export_ops")(module);
}

}  // namespace opbook

#endif  // OPBOOK_PYBIND_H_
