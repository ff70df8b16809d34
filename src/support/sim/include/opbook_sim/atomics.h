// Atomics, for the types that CUDA has them for. One thread runs at a time, so each is plain code.
#pragma once

#include <cstddef>

namespace opbook::sim {

void NoteAtomic(const void* address, size_t bytes);

// Out of the engine's sight, which has been told of both accesses as one.
void ReadUnseen(void* value, const void* address, size_t bytes);
void WriteUnseen(void* address, const void* value, size_t bytes);

template <class T, class Change>
__forceinline__ T Atomic(T* address, Change change) {
  NoteAtomic(address, sizeof(T));
  T old;
  ReadUnseen(&old, address, sizeof old);
  const T changed = change(old);
  WriteUnseen(address, &changed, sizeof changed);
  return old;
}

}  // namespace opbook::sim

#define OPBOOK_SIM_ATOMIC(name, T, result)                                                    \
  __forceinline__ T name(T* address, T v) {                                                   \
    return opbook::sim::Atomic(address, [&]([[maybe_unused]] T old) -> T { return result; }); \
  }                                                                                           \
  __forceinline__ T name##_block(T* address, T v) { return name(address, v); }                \
  __forceinline__ T name##_system(T* address, T v) { return name(address, v); }

#define OPBOOK_SIM_ATOMIC_CAS(T)                                                           \
  __forceinline__ T atomicCAS(T* address, T expected, T v) {                               \
    return opbook::sim::Atomic(address, [&](T old) { return old == expected ? v : old; }); \
  }

#define OPBOOK_SIM_ORDERED_ATOMICS(T)                \
  OPBOOK_SIM_ATOMIC(atomicMin, T, v < old ? v : old) \
  OPBOOK_SIM_ATOMIC(atomicMax, T, v > old ? v : old) \
  OPBOOK_SIM_ATOMIC(atomicAnd, T, (old & v))         \
  OPBOOK_SIM_ATOMIC(atomicOr, T, (old | v))          \
  OPBOOK_SIM_ATOMIC(atomicXor, T, (old ^ v))

#define OPBOOK_SIM_INTEGER_ATOMICS(T)      \
  OPBOOK_SIM_ATOMIC(atomicAdd, T, old + v) \
  OPBOOK_SIM_ATOMIC(atomicExch, T, v)      \
  OPBOOK_SIM_ATOMIC_CAS(T)                 \
  OPBOOK_SIM_ORDERED_ATOMICS(T)

OPBOOK_SIM_INTEGER_ATOMICS(int)
OPBOOK_SIM_INTEGER_ATOMICS(unsigned)
OPBOOK_SIM_INTEGER_ATOMICS(unsigned long long)
OPBOOK_SIM_ORDERED_ATOMICS(long long)
OPBOOK_SIM_ATOMIC_CAS(unsigned short)
OPBOOK_SIM_ATOMIC(atomicAdd, float, old + v)
OPBOOK_SIM_ATOMIC(atomicAdd, double, old + v)
OPBOOK_SIM_ATOMIC(atomicExch, float, v)
OPBOOK_SIM_ATOMIC(atomicSub, int, old - v)
OPBOOK_SIM_ATOMIC(atomicSub, unsigned, old - v)
OPBOOK_SIM_ATOMIC(atomicInc, unsigned, old >= v ? 0 : old + 1)
OPBOOK_SIM_ATOMIC(atomicDec, unsigned, old == 0 || old > v ? v : old - 1)

#undef OPBOOK_SIM_INTEGER_ATOMICS
#undef OPBOOK_SIM_ORDERED_ATOMICS
#undef OPBOOK_SIM_ATOMIC_CAS
