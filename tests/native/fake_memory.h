// A fake device's addresses are real ones plus a bit that no process can map, so any access that
// does not go through Real() crashes.
#pragma once

#include <cstdint>

constexpr uintptr_t kFakeBit = uintptr_t{1} << 55;

template <class T>
T* Real(T* fake) {
  return reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(fake) ^ kFakeBit);
}
