// Finding races. Threads run one at a time here, so a race is found by reasoning, not by luck: it
// is two accesses to one place, by two threads, one a write, with nothing that puts them in order.
#pragma once

#include <array>
#include <cstdlib>
#include <memory>
#include <unordered_map>

#include "finding.h"

namespace opbook::sim {

// One access that has happened.
struct Record {
  uint32_t time;  // 0 for none
  uint32_t block;
  uint32_t pc;  // from the start of the library
  uint16_t thread;
  Access kind;
};

// Knows which earlier accesses of a launch are certain to come before a thread's next one.
class Order {
 public:
  void StartBlock(uint32_t block);
  void Barrier() { barrier_ = ++now_; }
  void SyncWarp(int warp, uint32_t lanes);
  void Fence() { fence_ = ++now_; }
  void Atomic();

  Record Stamp(int thread, Access kind, uint32_t pc) const {
    return {now_, block_, pc, static_cast<uint16_t>(thread), kind};
  }
  bool IsOfThisBlock(const Record& record) const { return record.time >= block_start_; }
  bool Precedes(const Record& record, int thread) const {
    if (record.time == 0) return true;
    if (IsOfThisBlock(record) && (record.thread == thread || record.time < barrier_)) return true;
    return IsHandedOver(record, thread);
  }

 private:
  bool IsHandedOver(const Record& record, int thread) const;

  uint32_t now_ = 0, block_ = 0, block_start_ = 0, barrier_ = 0, fence_ = 0;
  bool has_used_atomic_ = false;
  std::array<uint32_t, 32> whole_warp_{};  // when each warp last met with all its lanes
  // For a warp that met in parts: up to what time each lane has heard from each other one.
  std::unordered_map<int, std::array<std::array<uint32_t, 32>, 32>> heard_;
  // For each block, the time of its last fence that an atomic followed.
  std::unordered_map<uint32_t, uint32_t> published_;
};

// The history of one array: for each piece of it, the last write, two reads and two atomics.
class Shadow {
 public:
  static constexpr size_t kMaxPieces = size_t{1} << 25;

  enum Verdict { kFine, kRace, kBothWrite, kUninitialised, kTooLarge };

  // Notes an access. For a race, or two writes, `other` becomes the access that it meets.
  Verdict Note(const Order& order, const Record& access, size_t offset, size_t size,
               size_t array_bytes, bool is_shared, Record* other);

 private:
  struct Piece {
    Record write, reads[2], atomics[2];
  };
  bool Refine(int shift, size_t array_bytes);

  std::unique_ptr<Piece[], void (*)(void*)> pieces_{nullptr, std::free};
  int shift_ = 5;  // a piece has 2^shift_ bytes: as many as the smallest access so far
};

}  // namespace opbook::sim
