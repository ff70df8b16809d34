// float4 and its kin, and dim3.
#pragma once

namespace opbook::sim {

// An aligned vector moves in one access, as on a GPU. Left alone, a compiler would split it.
template <unsigned kBytes>
__forceinline__ void MoveWhole(void* to, const void* from) {
  typedef char Bytes __attribute__((vector_size(kBytes < 16 ? kBytes : 16), may_alias));
  for (unsigned i = 0; i < kBytes / sizeof(Bytes); ++i) {
    static_cast<Bytes*>(to)[i] = static_cast<const Bytes*>(from)[i];
  }
}

}  // namespace opbook::sim

#define OPBOOK_SIM_MOVES_WHOLE(Vector)                     \
  Vector() = default;                                      \
  __forceinline__ Vector(const Vector& other) {            \
    opbook::sim::MoveWhole<sizeof(Vector)>(this, &other);  \
  }                                                        \
  __forceinline__ Vector& operator=(const Vector& other) { \
    opbook::sim::MoveWhole<sizeof(Vector)>(this, &other);  \
    return *this;                                          \
  }

#define OPBOOK_SIM_VECTORS(name, T)                                               \
  struct name##1 { T x; };                                                        \
  struct alignas(2 * sizeof(T)) name##2 {                                         \
    T x, y;                                                                       \
    constexpr name##2(T x, T y = 0) : x(x), y(y) {}                               \
    OPBOOK_SIM_MOVES_WHOLE(name##2)                                               \
  };                                                                              \
  struct name##3 { T x, y, z; };                                                  \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 {                    \
    T x, y, z, w;                                                                 \
    constexpr name##4(T x, T y = 0, T z = 0, T w = 0) : x(x), y(y), z(z), w(w) {} \
    OPBOOK_SIM_MOVES_WHOLE(name##4)                                               \
  };                                                                              \
  inline name##1 make_##name##1(T x) { return {x}; }                              \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                      \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }              \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }

OPBOOK_SIM_VECTORS(char, signed char)
OPBOOK_SIM_VECTORS(uchar, unsigned char)
OPBOOK_SIM_VECTORS(short, short)
OPBOOK_SIM_VECTORS(ushort, unsigned short)
OPBOOK_SIM_VECTORS(int, int)
OPBOOK_SIM_VECTORS(uint, unsigned)
OPBOOK_SIM_VECTORS(long, long)
OPBOOK_SIM_VECTORS(ulong, unsigned long)
OPBOOK_SIM_VECTORS(longlong, long long)
OPBOOK_SIM_VECTORS(ulonglong, unsigned long long)
OPBOOK_SIM_VECTORS(float, float)
OPBOOK_SIM_VECTORS(double, double)
#undef OPBOOK_SIM_VECTORS

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 all) : x(all.x), y(all.y), z(all.z) {}
  constexpr operator uint3() const { return {x, y, z}; }
};
