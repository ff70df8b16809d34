// Opening a shared object: everything about loading that depends on the operating system.
#pragma once

#include <opbook/abi.h>

#include <string>

namespace opbook::runtime {

// The table of the op library at `path`. The file is examined first, so one that is truncated, no
// op library, or built for another CPU gives an error and none of its code runs. Messages call the
// file `shown`.
const OpbookLibrary& OpenLibrary(const std::string& path, const std::string& shown);

// The folder of the shared object that holds the runtime.
std::string RuntimeFolder();

}  // namespace opbook::runtime
