// A thread's place in the grid, and the ways in which threads meet: barriers, shuffles and votes.
#pragma once

#include <type_traits>

#include "link.h"
#include "vectors.h"

// The engine changes them only while it switches threads, so to each thread they are constants.
extern const uint3 threadIdx __asm__("opbook_sim_thread");
extern const uint3 blockIdx __asm__("opbook_sim_block");
extern const dim3 blockDim __asm__("opbook_sim_block_size");
extern const dim3 gridDim __asm__("opbook_sim_grid_size");
constexpr int warpSize = 32;

namespace opbook::sim {

int Barrier(bool vote, int* voters);
uint64_t Meet(Collective kind, unsigned mask, uint64_t value, int lane);

__forceinline__ int Lane() {
  return ((threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x) % 32;
}

// As with CUDA's overloads, a small integer travels as an int.
template <class T>
using Shuffled = std::conditional_t<std::is_integral_v<T> && sizeof(T) < 4, int, T>;

template <class T>
__forceinline__ Shuffled<T> Shuffle(unsigned mask, Shuffled<T> value, int lane) {
  static_assert(std::is_arithmetic_v<T> || sizeof(T) <= 4, "a shuffle moves one number");
  uint64_t bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = Meet(Collective::kShuffle, mask, bits, lane);
  __builtin_memcpy(static_cast<void*>(&value), &bits, sizeof value);
  return value;
}

}  // namespace opbook::sim

__forceinline__ void __syncthreads() { opbook::sim::Barrier(false, nullptr); }
__forceinline__ int __syncthreads_count(int vote) { return opbook::sim::Barrier(vote, nullptr); }
__forceinline__ int __syncthreads_or(int vote) { return __syncthreads_count(vote) > 0; }
__forceinline__ int __syncthreads_and(int vote) {
  int voters = 0;
  const int ayes = opbook::sim::Barrier(vote, &voters);
  return ayes == voters;
}

void __threadfence();
inline void __threadfence_block() { __threadfence(); }
inline void __threadfence_system() { __threadfence(); }
inline void __nanosleep(unsigned) {}
[[noreturn]] void __trap();

__forceinline__ void __syncwarp(unsigned mask = ~0u) {
  opbook::sim::Meet(opbook::sim::Collective::kSync, mask, 0, 0);
}
__forceinline__ unsigned __activemask() {
  return opbook::sim::Meet(opbook::sim::Collective::kActiveMask, ~0u, 0, 0);
}
__forceinline__ unsigned __ballot_sync(unsigned mask, int vote) {
  return opbook::sim::Meet(opbook::sim::Collective::kBallot, mask, vote != 0, 0);
}
__forceinline__ int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
__forceinline__ int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

// `width` cuts the warp into groups. A lane whose source is outside its group keeps its value.
template <class T>
__forceinline__ auto __shfl_sync(unsigned mask, T value, int source, int width = warpSize) {
  const int first = opbook::sim::Lane() & -width;
  return opbook::sim::Shuffle<T>(mask, value, first + (source & (width - 1)));
}
template <class T>
__forceinline__ auto __shfl_up_sync(unsigned mask, T value, unsigned by, int width = warpSize) {
  const unsigned lane = opbook::sim::Lane();
  return opbook::sim::Shuffle<T>(mask, value, lane % width >= by ? lane - by : lane);
}
template <class T>
__forceinline__ auto __shfl_down_sync(unsigned mask, T value, unsigned by, int width = warpSize) {
  const unsigned lane = opbook::sim::Lane();
  return opbook::sim::Shuffle<T>(mask, value, by < width - lane % width ? lane + by : lane);
}
template <class T>
__forceinline__ auto __shfl_xor_sync(unsigned mask, T value, int flip, int width = warpSize) {
  const int lane = opbook::sim::Lane(), source = lane ^ (flip & 31);
  return opbook::sim::Shuffle<T>(mask, value, source < (lane & -width) + width ? source : lane);
}

namespace opbook::sim {

// Calls visit(lane, its value) for each lane of the mask that is still running.
template <class T, class Visit>
void EachLane(unsigned mask, T value, Visit visit) {
  for (unsigned left = __ballot_sync(mask, 1); left; left &= left - 1) {
    visit(__builtin_ctz(left), __shfl_sync(mask, value, __builtin_ctz(left)));
  }
}

}  // namespace opbook::sim

template <class T>
unsigned __match_any_sync(unsigned mask, T value) {
  unsigned same = 0;
  opbook::sim::EachLane(mask, value, [&](int lane, T other) {
    same |= unsigned{memcmp(&other, &value, sizeof value) == 0} << lane;
  });
  return same;
}

template <class T>
unsigned __match_all_sync(unsigned mask, T value, int* all_agree) {
  const unsigned same = __match_any_sync(mask, value);
  *all_agree = same == __ballot_sync(mask, 1);
  return *all_agree ? mask : 0;
}
