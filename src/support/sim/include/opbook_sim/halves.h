// CUDA's two 16-bit float types, on top of opbook's. They compute in float, and round each result.
#pragma once

#include <opbook/half.h>

#include "../cuda_runtime.h"

#define OPBOOK_SIM_HALF_OPERATOR(Half, Pair, op, name)                                  \
  __forceinline__ Half operator op(Half a, Half b) { return float(a) op float(b); }     \
  __forceinline__ Half& operator op## = (Half & a, Half b) { return a = a op b; }       \
  __forceinline__ Pair operator op(Pair a, Pair b) { return {a.x op b.x, a.y op b.y}; } \
  __forceinline__ Half name(Half a, Half b) { return a op b; }                          \
  __forceinline__ Pair name##2(Pair a, Pair b) { return a op b; }

// `word` is the type's part in the names of its functions, as in __float2half.
#define OPBOOK_SIM_HALF(Half, Pair, Storage, word)                                \
  struct Half : Storage {                                                         \
    Half() = default;                                                             \
    __forceinline__ Half(float value) : Storage(value) {}                         \
  };                                                                              \
  struct alignas(4) Pair {                                                        \
    Half x, y;                                                                    \
    __forceinline__ Pair(Half x, Half y) : x(x), y(y) {}                          \
    OPBOOK_SIM_MOVES_WHOLE(Pair)                                                  \
  };                                                                              \
  OPBOOK_SIM_HALF_OPERATOR(Half, Pair, +, __hadd)                                 \
  OPBOOK_SIM_HALF_OPERATOR(Half, Pair, -, __hsub)                                 \
  OPBOOK_SIM_HALF_OPERATOR(Half, Pair, *, __hmul)                                 \
  OPBOOK_SIM_HALF_OPERATOR(Half, Pair, /, __hdiv)                                 \
  __forceinline__ Half __hneg(Half a) { return -float(a); }                       \
  __forceinline__ Half __hmax(Half a, Half b) { return fmaxf(a, b); }             \
  __forceinline__ Half __hmin(Half a, Half b) { return fminf(a, b); }             \
  __forceinline__ Half __hfma(Half a, Half b, Half c) { return fmaf(a, b, c); }   \
  __forceinline__ Pair __hfma2(Pair a, Pair b, Pair c) {                          \
    return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)};                        \
  }                                                                               \
  __forceinline__ Half hexp(Half a) { return expf(a); }                           \
  __forceinline__ Half hsqrt(Half a) { return sqrtf(a); }                         \
  __forceinline__ float __##word##2float(Half a) { return a; }                    \
  __forceinline__ Half __float2##word(float a) { return a; }                      \
  __forceinline__ Half __float2##word##_rn(float a) { return a; }                 \
  __forceinline__ float2 __##word##22float2(Pair a) { return {a.x, a.y}; }        \
  __forceinline__ Pair __float22##word##2_rn(float2 a) { return {a.x, a.y}; }     \
  __forceinline__ Pair __floats2##word##2_rn(float a, float b) { return {a, b}; } \
  __forceinline__ Pair __float2##word##2_rn(float a) { return {a, a}; }           \
  __forceinline__ float __low2float(Pair a) { return a.x; }                       \
  __forceinline__ float __high2float(Pair a) { return a.y; }                      \
  OPBOOK_SIM_ATOMIC(atomicAdd, Half, old + v)                                     \
  OPBOOK_SIM_ATOMIC(atomicAdd, Pair, old + v)
