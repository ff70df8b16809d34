// The functions that CUDA adds to <math.h>. A fast one, such as __expf, is its accurate twin here.
#pragma once

#include <math.h>

#include <type_traits>

// The C library declares these names for its own use.
#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __powf powf
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __sincosf sincosf
#define __tanhf tanhf

// Newer C libraries have these too.
#define rsqrtf opbook_sim_rsqrtf
#define rsqrt opbook_sim_rsqrt
#define sinpif opbook_sim_sinpif
#define sinpi opbook_sim_sinpi
#define cospif opbook_sim_cospif
#define cospi opbook_sim_cospi

inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float rsqrt(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline double sinpi(double x) { return sin(M_PI * fmod(x, 2)); }
inline double cospi(double x) { return cos(M_PI * fmod(x, 2)); }
inline float sinpif(float x) { return sinpi(x); }
inline float cospif(float x) { return cospi(x); }
inline double rcbrt(double x) { return 1 / cbrt(x); }
inline float rcbrtf(float x) { return 1 / cbrtf(x); }
inline double normcdf(double x) { return 0.5 * erfc(-x * M_SQRT1_2); }
inline float normcdff(float x) { return normcdf(x); }
inline float norm3df(float x, float y, float z) { return std::hypot(x, y, z); }
inline double norm3d(double x, double y, double z) { return std::hypot(x, y, z); }

inline float fdividef(float a, float b) { return a / b; }
inline float __fdividef(float a, float b) { return a / b; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fsqrt_rn(float x) { return sqrtf(x); }
inline float __frsqrt_rn(float x) { return rsqrt(double{x}); }
inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline double __fma_rn(double a, double b, double c) { return fma(a, b, c); }

namespace opbook::sim {

template <class To, class From>
__forceinline__ To SameBits(From from) {
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

// As fmin and fmax do, it passes over a NaN.
template <class T>
T Pick(T a, T b, bool wants_less) {
  return (wants_less ? b < a : b > a) || a != a ? b : a;
}

// A GPU's conversion saturates, and turns NaN into zero.
inline int ToInt(double whole) {
  return whole != whole ? 0 : fmin(fmax(whole, -0x1p31), 0x1p31 - 1);
}

}  // namespace opbook::sim

inline int __float_as_int(float x) { return opbook::sim::SameBits<int>(x); }
inline unsigned __float_as_uint(float x) { return opbook::sim::SameBits<unsigned>(x); }
inline float __int_as_float(int x) { return opbook::sim::SameBits<float>(x); }
inline float __uint_as_float(unsigned x) { return opbook::sim::SameBits<float>(x); }
inline long long __double_as_longlong(double x) { return opbook::sim::SameBits<long long>(x); }
inline double __longlong_as_double(long long x) { return opbook::sim::SameBits<double>(x); }
inline int __float2int_rn(float x) { return opbook::sim::ToInt(rintf(x)); }
inline int __float2int_rz(float x) { return opbook::sim::ToInt(truncf(x)); }
inline int __float2int_rd(float x) { return opbook::sim::ToInt(floorf(x)); }
inline int __float2int_ru(float x) { return opbook::sim::ToInt(ceilf(x)); }
inline float __int2float_rn(int x) { return x; }
inline float __uint2float_rn(unsigned x) { return x; }
inline float __double2float_rn(double x) { return x; }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __umulhi(unsigned a, unsigned b) { return 1ull * a * b >> 32; }
inline int __mulhi(int a, int b) { return 1ll * a * b >> 32; }
inline unsigned __brev(unsigned x) {
  unsigned reversed = 0;
  for (int bit = 0; bit < 32; ++bit) reversed |= (x >> bit & 1) << (31 - bit);
  return reversed;
}

// Overloads and not a template, so that they win over std::min where both are in sight.
#define OPBOOK_SIM_MIN_MAX(A, B, Both)                                      \
  inline Both min(A a, B b) { return opbook::sim::Pick<Both>(a, b, true); } \
  inline Both max(A a, B b) { return opbook::sim::Pick<Both>(a, b, false); }
#define OPBOOK_SIM_MIN_MAX_PAIR(Weak, Strong) \
  OPBOOK_SIM_MIN_MAX(Weak, Weak, Weak)        \
  OPBOOK_SIM_MIN_MAX(Weak, Strong, Strong)    \
  OPBOOK_SIM_MIN_MAX(Strong, Weak, Strong)    \
  OPBOOK_SIM_MIN_MAX(Strong, Strong, Strong)
OPBOOK_SIM_MIN_MAX_PAIR(int, unsigned)
OPBOOK_SIM_MIN_MAX_PAIR(long, unsigned long)
OPBOOK_SIM_MIN_MAX_PAIR(long long, unsigned long long)
OPBOOK_SIM_MIN_MAX_PAIR(float, double)
#undef OPBOOK_SIM_MIN_MAX_PAIR
#undef OPBOOK_SIM_MIN_MAX

// There are no caches here, so a hint about one changes nothing.
#define OPBOOK_SIM_LOAD(name)             \
  template <class T>                      \
  __forceinline__ T name(const T* from) { \
    return *from;                         \
  }
#define OPBOOK_SIM_STORE(name)                                    \
  template <class T>                                              \
  __forceinline__ void name(T* to, std::common_type_t<T> value) { \
    *to = value;                                                  \
  }
OPBOOK_SIM_LOAD(__ldg)
OPBOOK_SIM_LOAD(__ldca)
OPBOOK_SIM_LOAD(__ldcg)
OPBOOK_SIM_LOAD(__ldcs)
OPBOOK_SIM_STORE(__stcg)
OPBOOK_SIM_STORE(__stcs)
#undef OPBOOK_SIM_LOAD
#undef OPBOOK_SIM_STORE
