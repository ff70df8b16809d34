// Only `pip install` compiles this file. Other pybind11 functions and classes can go here too.
#include <opbook/pybind.h>

PYBIND11_MODULE(_native, module) { opbook::ExportOps(module); }
