// Running a node on arrays.
#pragma once

#include "arrays.h"
#include "runtime/state.h"

namespace opbook::bindings {

// A user's call: `out` and `req` are as they were passed, or null, and so is the result. `device`
// is null for NumPy's arrays.
py::object CallNode(const Node& node, PyObject* const* inputs, PyObject* out, PyObject* req,
                    Visit& visit, PyObject* device);

// A call from a graph. `outs`, which may be null, `req` and `results` cover every output.
void InvokeInto(const Node& node, PyObject* const* inputs, PyObject* const* outs,
                const int32_t* req, Visit& visit, Workspace* workspace, PyObject* device,
                py::object* results);

// The train flag of a call that gives none, for this thread.
bool& DefaultTrain();

// Tells whoever has borrowed these arrays that an op is about to write to them.
void NoteWrite(const OpbookTensor& target);

}  // namespace opbook::bindings
