// What the two sources of this folder share. Neither is instrumented.
#pragma once

#include "include/opbook_sim/link.h"

namespace opbook::sim {

// Null in a library that was built for the CPU alone.
extern const Engine* engine;

const Engine& Connected();
// Ends the op's call if the engine has found something. Its report then takes the error's place.
void StopUnless(bool is_fine);

// The most dynamic shared memory that a kernel of this library has been allowed.
extern size_t shared_limit;

}  // namespace opbook::sim
