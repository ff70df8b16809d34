// Making one op of the attributes of several, which is how an attribute is added or overridden.
//
// Each attribute still gets the `parsed` that its own op would have made. So those of a Python
// module and of two C++ libraries can serve one op, and none sees another's objects.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "op.h"

namespace opbook::runtime {

struct Part {
  const Op* home;
  std::string attribute;
  std::string home_device, device;  // which of the home's it is, and which it becomes
};

// The new op has the name, the text and the parameters of `base`, and is not yet finished.
std::unique_ptr<Op> Compose(const Op& base, const std::vector<Part>& parts);

// The `parsed` that a front end made for this node, or for the base of its op; otherwise null.
void* FrontEndParsed(const Op& op, const OpbookNode& node);

}  // namespace opbook::runtime
