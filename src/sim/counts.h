// What a launch asks of memory. The lanes of a warp run one instruction together, and their
// accesses form one request. Here a request is the n-th visit of each lane to one instruction.
#pragma once

#include <array>
#include <map>
#include <tuple>

#include "finding.h"
#include "memory.h"

namespace opbook::sim {

// For each lane, the byte that it starts at, from an aligned point near the array's start; or -1.
using Request = std::array<int64_t, 32>;

// The requests of one instruction to one array.
struct Site {
  uintptr_t pc;
  std::string array;
  Access kind;
  bool is_shared;
  int bytes;  // for each lane
  int64_t requests = 0;
  int64_t cost = 0;   // 32-byte sectors in global memory, or passes over the banks in shared
  int64_t least = 0;  // what the same bytes would cost if they lay side by side
  Request sample{};   // the first of those that waste the most
  int64_t sample_waste = -1;
};

class Counts {
 public:
  void Note(int thread, const Region& region, uintptr_t address, size_t bytes, Access kind,
            uintptr_t pc);
  // Call when no lane of the warp can go on, so that its requests are complete.
  void Settle(int warp);
  std::vector<Site> Sites() const;

 private:
  struct Open {
    std::array<uint32_t, 32> visits{};
    std::vector<Request> requests;
  };

  std::map<std::tuple<uintptr_t, uintptr_t, Access>, Site> sites_;
  std::array<std::map<Site*, Open>, 32> open_;
};

}  // namespace opbook::sim
