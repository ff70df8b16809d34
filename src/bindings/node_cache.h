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

  // A node remembers its gradient, which names other ops. So unless it `is_pinned`, the cache is
  // emptied whenever the registry changes.
  NodeCache(const Op& op, bool is_pinned) : op_(op), is_pinned_(is_pinned) {}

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
  bool is_pinned_;
  uint64_t version_ = 0;
  std::vector<Entry> entries_;
  size_t oldest_ = 0;
};

}  // namespace opbook::bindings
