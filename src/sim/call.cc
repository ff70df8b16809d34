#include "call.h"

#include <pthread.h>

#include <mutex>
#include <utility>

#include "grid.h"
#include "runtime/error.h"

namespace opbook::sim {
namespace {

using runtime::Str;

thread_local Call* current_call = nullptr;

// The stacks, and each library's shared arrays, serve one launch at a time.
std::recursive_mutex*& Turn() {
  static auto* turn = [] {
    pthread_atfork(nullptr, nullptr, [] { Turn() = new std::recursive_mutex(); });
    return new std::recursive_mutex();
  }();
  return turn;
}

std::string Text(Dim size) { return Str("(", size.x, ", ", size.y, ", ", size.z, ")"); }

template <class Work>
bool InCall(const Work& work) {
  if (!current_call) return false;
  try {
    if (!current_call->is_stopped()) work(*current_call);
  } catch (...) {
    current_call->failure = std::current_exception();
  }
  return !current_call->is_stopped();
}

}  // namespace

Call::Call(const void* stream, const void* library_code)
    : stream_(stream), image_(Image::Holding(library_code)), outer_(current_call) {
  Turn()->lock();
  current_call = this;
}

Call::~Call() {
  current_call = outer_;
  Turn()->unlock();
}

Call* Call::Current() { return current_call; }

void Call::Report(const char* kind, const std::string& kernel, const std::string& what) {
  if (!finding) finding = Finding{kind, kernel, {Here(what)}};
}

void Call::CheckShape(const sim::Launch& launch) {
  const Dim &grid = launch.grid, &block = launch.block;
  std::string problem;
  if (!grid.x || !grid.y || !grid.z || !block.x || !block.y || !block.z) {
    problem = "no size may be 0. For an empty array launch nothing, or use opbook::BlocksFor";
  } else if (block.x > 1024 || block.y > 1024 || block.z > 64 ||
             block.x * block.y * block.z > 1024) {
    problem = "a block may have at most 1024 threads, and 64 along z";
  } else if (grid.x > 0x7fffffff || grid.y > 65535 || grid.z > 65535) {
    problem = "a grid may be at most (2147483647, 65535, 65535)";
  } else if (launch.shared_bytes > launch.shared_limit) {
    problem = Str("it asks for ", launch.shared_bytes, " bytes of shared memory, of at most ",
                  launch.shared_limit);
  }
  if (problem.empty()) return;
  Report("bad launch", launch.kernel,
         Str("the launch has grid ", Text(grid), " and block ", Text(block), "; ", problem));
}

void Call::CheckStream(const void* stream, const std::string& kernel, const std::string& action) {
  if (stream == stream_) return;
  Report("wrong stream", kernel,
         Str(action, " on ", stream ? "another stream" : "the default stream",
             ", which does not wait for the caller's work. Use ctx.stream()"));
}

void Call::Launch(const sim::Launch& launch) {
  CheckShape(launch);
  CheckStream(launch.stream, launch.kernel, "the kernel is launched");
  if (finding) return;
  is_stream_busy_ = true;
  Grid grid(*this, launch);
  grid.Run();
  if (finding) finding->events.push_back(Here("launched here"));
  if (counts) launches.push_back(grid.Report());
}

bool Call::FindRegion(uintptr_t address, Region* region) const {
  const Region* nearest = Nearest(regions, address);
  if (!nearest || nearest->DistanceTo(address) >= PaddingFor(nearest->bytes)) {
    return FindAllocation(address, region);
  }
  *region = *nearest;
  return true;
}

void Call::Transfer(const sim::Transfer& transfer) {
  const std::string function = transfer.function;
  if (!transfer.is_blocking) {
    CheckStream(transfer.stream, "", function + " runs");
    is_stream_busy_ = true;
  } else if (++synchronizations; is_stream_busy_) {
    Report("wrong stream", "",
           function + " runs on the default stream, which does not wait for the caller's work. " +
               "Use its Async form, on ctx.stream()");
  }
  Region region{};
  for (const auto& [side, kind] : {std::pair(transfer.device_source, Access::kRead),
                                   std::pair(transfer.device_target, Access::kWrite)}) {
    const auto address = reinterpret_cast<uintptr_t>(side);
    if (!side) continue;
    if (!FindRegion(address, &region)) {
      Report("host pointer", "",
             Str(function, " ", Verb(kind), " host memory as if it were the device's"));
    } else if (!region.Holds(address, transfer.bytes)) {
      Report("out-of-bounds access", "",
             Str(function, " ", Verb(kind), " ", region.Miss(address, transfer.bytes)));
    }
  }
  const auto host = reinterpret_cast<uintptr_t>(transfer.host);
  if (host && FindRegion(host, &region) && region.Holds(host, 1)) {
    Report("device pointer", "", Str(function, " is told that ", region.name, " is host memory"));
  }
}

void Call::Synchronize(const void* stream, bool whole_device) {
  ++synchronizations;
  if (whole_device || stream == stream_) is_stream_busy_ = false;
}

void Call::HostAccess(uintptr_t address, Access kind) {
  for (const Region& region : regions) {
    if (finding || !region.Holds(address, 1)) continue;
    Report("device pointer", "",
           Str("host code ", Verb(kind), " ", region.Place(address), ", which is on the device"));
  }
}

const Engine& TheEngine() {
  static const Engine engine{
      [](const Launch& launch) {
        if (Grid* grid = Grid::Current()) {
          grid->Fail("bad launch", "launches a kernel; the simulator lacks dynamic parallelism");
        }
        return InCall([&](Call& call) { call.Launch(launch); });
      },
      [](const Transfer& transfer) { return InCall([&](Call& call) { call.Transfer(transfer); }); },
      [](const void* stream, bool whole) {
        InCall([&](Call& call) { call.Synchronize(stream, whole); });
      },
      Allocate,
      Release,
      [](const void* memory) {
        const auto address = reinterpret_cast<uintptr_t>(memory);
        Region region{};
        return current_call && current_call->FindRegion(address, &region) &&
               region.Holds(address, 1);
      },
      [](const void* memory, size_t bytes, Access kind, bool must_align, const void* pc) {
        const auto address = reinterpret_cast<uintptr_t>(memory);
        if (Grid* grid = Grid::Current()) {
          grid->Touch(address, bytes, kind, must_align, reinterpret_cast<uintptr_t>(pc));
        } else if (current_call) {
          current_call->HostAccess(address, kind);
        }
      },
      [](const SharedArray& array) { Grid::Current()->DeclareShared(array); },
      [](bool vote, int* voters, const void* pc) {
        return Grid::Current()->Barrier(vote, voters, reinterpret_cast<uintptr_t>(pc));
      },
      [](Collective kind, unsigned mask, uint64_t value, int lane, const void* pc) {
        return Grid::Current()->Meet(kind, mask, value, lane, reinterpret_cast<uintptr_t>(pc));
      },
      [] { Grid::Current()->Fence(); },
      [] { Grid::Current()->ReachEnd(); },
      [] { return Grid::Current() != nullptr; },
      [](const char* kind, const char* what) {
        if (Grid* grid = Grid::Current()) grid->Fail(kind, what);
      }};
  return engine;
}

}  // namespace opbook::sim
