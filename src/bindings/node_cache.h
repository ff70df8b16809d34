// The nodes of an op's last few calls, found by the Python objects given as parameters.
#pragma once

#include "python.h"

namespace opbook::bindings {

class NodeCache {
 public:
  struct Found {
    py::object object;  // keeps `node` alive
    const Node* node;
  };

  explicit NodeCache(const Op& op) : op_(op) {}

  // `params` has an object, or null, for each of the op's parameters.
  Found Get(PyObject* const* params, int num_inputs);

 private:
  // A parameter that changes at every call must not make memory grow.
  static constexpr size_t kSize = 8;

  struct Entry {
    std::vector<py::object> params;
    int num_inputs;
    Found found;
  };

  const Op& op_;
  std::vector<Entry> entries_;
  size_t oldest_ = 0;
};

}  // namespace opbook::bindings
