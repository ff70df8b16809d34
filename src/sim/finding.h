// What the simulator reports.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "support/sim/include/opbook_sim/link.h"

namespace opbook::sim {

// Something that happened, and the return addresses that led to it, innermost first.
struct Event {
  std::string what;
  std::vector<uintptr_t> calls;
};

struct Finding {
  std::string kind;
  std::string kernel;  // empty for host code
  std::vector<Event> events;
};

// An event at the point that is running now.
Event Here(std::string what);
inline Event At(std::string what, uintptr_t pc) { return {std::move(what), {pc}}; }

inline const char* Verb(Access kind) {
  return kind == Access::kRead ? "reads" : kind == Access::kWrite ? "writes" : "atomically changes";
}

}  // namespace opbook::sim
