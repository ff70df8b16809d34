// A Python kernel's OpContext. The kernel may keep it, but can use it only while it runs.
#pragma once

#include "python.h"
#include "runtime/invoke.h"

namespace opbook::bindings {

class PythonContext {
 public:
  explicit PythonContext(const OpbookComputeArgs* args)
      : num_visible_outputs(args->node->num_visible_outputs),
        invocation_(&Invocation::Of(args)),
        op_(args->node->op) {}
  void Close() { invocation_ = nullptr; }

  // Fills a compact float32 array as a C++ kernel's RandomStream would.
  void FillRandom(py::handle array, bool normal, uint64_t stream) const;
  // An array of at least that many bytes.
  py::handle Scratch(int64_t bytes) const;
  py::handle AllocateOutput(int index, py::handle shape) const;

  const int num_visible_outputs;

 private:
  Invocation& Open() const;

  Invocation* invocation_;
  const char* op_;
};

}  // namespace opbook::bindings
