// The libraries of this process, and finding an op by name.
#pragma once

#include <string>
#include <vector>

#include "op.h"

namespace opbook::runtime {

// Loads a library. It replaces, for lookups, any earlier one of that name. An empty name stands for
// the file's stem. Messages call the file `shown`, if that is given. One file under two
// `variant`s is two libraries, to which a front end can attach different builds for a device.
const Library& LoadLibrary(const std::string& path, std::string name, const std::string& shown = "",
                           const std::string& variant = "");

// Loads a library that no lookup finds: another's build for a device.
const Library& LoadUnlisted(const std::string& path, const std::string& name);

// The built-in ops, loaded on first use from `folder`, or else from beside the runtime.
const Library& BuiltinLibrary(const std::string& folder = "");

// Adds an op that a front end defined to the module of that name, replacing any of its name.
const Op& DefineOp(const std::string& module, std::unique_ptr<Op> op);

// Finishes an op that no lookup finds, as one of the library of that name. It lives for ever.
const Op& KeepUnlisted(const std::string& library, std::unique_ptr<Op> op);

// Finishes `op`, and puts it in the place of `old`, if that is still in its library.
const Op& ReplaceOp(const Op& old, std::unique_ptr<Op> op);

// Hides an op from lookups by name, until its name is defined or its library loaded again.
void RemoveOp(const Op& op);

// A number that changes whenever a name may have come to mean another op.
uint64_t RegistryVersion();

// Every op that a lookup can find.
std::vector<const Op*> AllOps();

// Finds "name" or "library::name". A built-in op gives way to any other of its name.
const Op& FindOp(const std::string& name);

// Finds an op that the gradient of `from` names: in the same build, then among the built-in ops.
const Op& FindGradientOp(const Op& from, const std::string& name);

}  // namespace opbook::runtime
