#include "races.h"

#include <algorithm>

namespace opbook::sim {

void Order::StartBlock(uint32_t block) {
  block_ = block;
  block_start_ = barrier_ = ++now_;
  fence_ = 0;
  has_used_atomic_ = false;
}

void Order::SyncWarp(int warp, uint32_t lanes) {
  ++now_;
  if (lanes == ~0u) {
    whole_warp_[warp] = now_;
    return;
  }
  auto& heard = heard_[warp];
  std::array<uint32_t, 32> together{};
  for (int lane = 0; lane < 32; ++lane) {
    if (!(lanes >> lane & 1)) continue;
    heard[lane][lane] = now_;
    for (int from = 0; from < 32; ++from)
      together[from] = std::max(together[from], heard[lane][from]);
  }
  for (int lane = 0; lane < 32; ++lane) {
    if (lanes >> lane & 1) heard[lane] = together;
  }
}

void Order::Atomic() {
  has_used_atomic_ = true;
  if (fence_) published_[block_] = fence_;
}

// A fence and then an atomic is how a lock or a counter hands data on. Which thread fenced, and
// which atomic it was, are not followed: that can hide a race, but invents none.
bool Order::IsHandedOver(const Record& record, int thread) const {
  if (const int warp = thread / 32; IsOfThisBlock(record) && record.thread / 32 == warp) {
    if (record.time < whole_warp_[warp]) return true;
    const auto heard = heard_.find(warp);
    if (heard != heard_.end() && record.time < heard->second[thread % 32][record.thread % 32])
      return true;
  }
  if (!has_used_atomic_ || published_.empty()) return false;
  const auto published = published_.find(record.block);
  return published != published_.end() &&
         (record.time < published->second || record.kind == Access::kAtomic);
}

bool Shadow::Refine(int shift, size_t array_bytes) {
  const size_t count = (array_bytes >> shift) + 1;
  if (count > kMaxPieces) return false;
  decltype(pieces_) finer(static_cast<Piece*>(std::calloc(count, sizeof(Piece))), std::free);
  if (!finer) return false;
  for (size_t i = 0; pieces_ && i < count; ++i) finer[i] = pieces_[i >> (shift_ - shift)];
  pieces_ = std::move(finer);
  shift_ = shift;
  return true;
}

Shadow::Verdict Shadow::Note(const Order& order, const Record& access, size_t offset, size_t size,
                             size_t array_bytes, bool is_shared, Record* other) {
  const int shift = __builtin_ctzll(offset | size | 16);
  if (shift < shift_ && !Refine(shift, array_bytes)) return kTooLarge;
  const auto is_behind = [&](const Record& record) {
    return (is_shared && !order.IsOfThisBlock(record)) || order.Precedes(record, access.thread);
  };
  Verdict verdict = kFine;
  Piece* const first = &pieces_[offset >> shift_];
  for (Piece* piece = first; piece < first + (size >> shift_); ++piece) {
    for (const Record* earlier :
         {piece->reads, piece->reads + 1, piece->atomics, piece->atomics + 1}) {
      if (earlier->time && earlier->kind != access.kind && !is_behind(*earlier))
        return *other = *earlier, kRace;
    }
    if (!is_behind(piece->write)) {
      *other = piece->write;
      if (access.kind != Access::kWrite) return kRace;
      verdict = kBothWrite;
    }
    if (access.kind == Access::kWrite) {
      *piece = {access, {}, {}};
      continue;
    }
    // A later part of a struct may be padding.
    if (is_shared && piece == first && !order.IsOfThisBlock(piece->write)) verdict = kUninitialised;
    // Two are enough to meet any later write, if they are as far apart as can be.
    Record* const others = access.kind == Access::kRead ? piece->reads : piece->atomics;
    if (is_behind(others[0])) {
      others[0] = access;
    } else if (is_behind(others[1]) || others[1].thread / 32 == others[0].thread / 32) {
      others[1] = access;
    }
  }
  return verdict;
}

}  // namespace opbook::sim
