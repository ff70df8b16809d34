// One launch. Blocks run one after another. In a block, each thread runs until it has to wait.
#pragma once

#include <chrono>

#include "call.h"
#include "fiber.h"
#include "races.h"

namespace opbook::sim {

class Grid {
 public:
  Grid(Call& call, const Launch& launch);
  Grid(const Grid&) = delete;
  ~Grid();

  // Ends early if something is found.
  void Run();
  LaunchReport Report() const;

  // The grid, if the caller is one of its threads. That may call the functions below.
  static Grid* Current() { return current_; }

  // grid.cc
  int Barrier(bool vote, int* voters, uintptr_t pc);
  uint64_t Meet(Collective kind, unsigned mask, uint64_t value, int lane, uintptr_t pc);
  void Fence() { order_.Fence(); }
  void ReachEnd() { running_->reached_end = true; }
  // Ends the launch. `what` goes on from the thread's name.
  [[noreturn]] void Fail(const std::string& kind, const std::string& what,
                         std::optional<Event> other = {});

  // grid_memory.cc
  void Touch(uintptr_t address, size_t bytes, Access kind, bool must_align, uintptr_t pc);
  void DeclareShared(const SharedArray& array);

 private:
  enum class State : uint8_t { kNew, kReady, kPaused, kAtBarrier, kInWarp, kDone };

  struct Thread {
    Fiber fiber;
    Dim index;
    State state;
    bool reached_end;  // as opposed to leaving by `return`
    uintptr_t stack, pc;
    Collective collective;
    unsigned mask;
    int source;
    uint64_t value, result;
    // For noticing a loop that waits for another thread.
    uintptr_t last_address;
    uint64_t last_value;
    uint32_t repeats;
  };

  // A write that meets another, and is a race unless it stores the same bytes.
  struct Overwrite {
    uintptr_t address;
    std::string old;
    size_t region;
    Record mine, other;
    std::string place;
  };

  // grid.cc
  static void Main();
  void RunBlock();
  bool RunWarp(int warp);
  void Resume(Thread& thread);
  void Wait(State state);
  bool ServeCollectives(int warp);
  void ReportStuck();
  void Poll();
  std::string Name(int thread, uint32_t block) const;
  int Number(const Thread& thread) const { return static_cast<int>(&thread - threads_.data()); }
  void Stop(std::string kind, std::vector<Event> events);

  // grid_memory.cc
  size_t AddRegion(Region region);
  void AddShared(const SharedArray& array);
  size_t Locate(uintptr_t address, size_t bytes, Access kind);
  [[noreturn]] void FailOutside(uintptr_t address, size_t bytes, Access kind);
  void NoteRepeat(uintptr_t address, size_t bytes, uintptr_t pc);
  void CheckOrder(size_t region, uintptr_t address, size_t bytes, Access kind, uintptr_t pc);
  void CheckOverwrites();
  void CheckUninitialised();
  Event Earlier(const Record& record) const;
  std::string RaceKind(size_t region) const;

  static thread_local Grid* current_;

  Call& call_;
  const Launch& launch_;
  Fiber scheduler_;
  std::vector<Thread> threads_;
  Thread* running_ = nullptr;
  std::vector<uintptr_t> free_stacks_;
  uint32_t block_ = 0;
  int ayes_ = 0, voters_ = 0;
  uint32_t accesses_ = 0;  // in the running thread's turn
  int64_t meetings_ = 0, idle_rounds_ = 0;
  std::chrono::steady_clock::time_point last_poll_ = std::chrono::steady_clock::now();

  std::vector<Region> regions_;
  std::vector<Shadow> shadows_;  // one for each region
  size_t static_shared_bytes_ = 0;
  Region variables_;             // where __device__ and __constant__ variables are
  size_t variables_region_ = 0;  // its index, once it has been touched
  Order order_;
  Counts counts_;
  std::vector<Overwrite> overwrites_;
  std::optional<Event> early_read_;  // of shared memory that nobody has written yet
};

}  // namespace opbook::sim
