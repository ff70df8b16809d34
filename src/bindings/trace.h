#pragma once

#include "python.h"
#include "runtime/invoke.h"

namespace opbook::bindings {

// Records a call that has run, if a trace is open.
void TraceCall(const Node& node, const Call& call, const Invocation& invocation);

}  // namespace opbook::bindings
