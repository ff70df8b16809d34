// One call of an op's kernel on the simulator: its memory, its stream, and what was found.
#pragma once

#include <exception>
#include <functional>
#include <optional>

#include "counts.h"
#include "finding.h"
#include "memory.h"

namespace opbook::sim {

// What a library is connected to.
const Engine& TheEngine();

struct LaunchReport {
  std::string kernel;
  Dim grid, block;
  size_t shared_bytes;
  std::vector<Site> sites;
};

// While one is alive, this thread's launches belong to it, and other threads wait for the
// simulator.
class Call {
 public:
  Call(const void* stream, const void* library_code);
  Call(const Call&) = delete;
  ~Call();

  static Call* Current();

  // Set before the kernel runs.
  bool finds_races = true;  // and reads of uninitialised shared memory
  bool counts = false;
  std::function<void()> poll;   // called now and then; it may throw, to end the call
  std::vector<Region> regions;  // of two that overlap, the first counts

  // The results.
  std::optional<Finding> finding;
  std::exception_ptr failure;
  std::vector<LaunchReport> launches;
  int synchronizations = 0;

  const Image& image() const { return image_; }
  bool is_stopped() const { return finding || failure; }

  // What the op's host code does.
  void Launch(const sim::Launch& launch);
  void Transfer(const sim::Transfer& transfer);
  void Synchronize(const void* stream, bool whole_device);
  void HostAccess(uintptr_t address, Access kind);
  bool FindRegion(uintptr_t address, Region* region) const;

 private:
  void Report(const char* kind, const std::string& kernel, const std::string& what);
  void CheckShape(const sim::Launch& launch);
  void CheckStream(const void* stream, const std::string& kernel, const std::string& action);

  const void* stream_;
  Image image_;
  Call* outer_;
  bool is_stream_busy_ = true;  // The inputs may still be on their way.
};

}  // namespace opbook::sim
