// Math that a compiler can vectorise, for float and double. A call to std::exp, or a plain sum,
// cannot be, short of -ffast-math, which would give up NaN and infinity.
#ifndef OPBOOK_VECTOR_MATH_H_
#define OPBOOK_VECTOR_MATH_H_

#include <opbook/portability.h>

#include <cmath>
#include <cstdint>
#include <type_traits>

namespace opbook {

// e^x, to within 1.5 units in the last place.
OPBOOK_INLINE float Exp(float x) {
#if defined(__CUDA_ARCH__) || defined(OPBOOK_SIMULATOR) || defined(__FAST_MATH__)
  return ::expf(x);
#else
  // e^x = 2^k * e^r, where k is the integer nearest x / ln 2 and e^r is a Taylor series. Adding
  // 1.5 * 2^23 rounds to an integer and leaves k in the low bits. 2^k is applied in two halves, so
  // that results which overflow or are subnormal come out right.
  x = x > 89.0f ? 89.0f : x;
  x = x < -104.0f ? -104.0f : x;
  const float shifted = x * 0x1.715476p0f + 0x1.8p23f;
  const float k = shifted - 0x1.8p23f;
  const float r = (x - k * 0x1.62e4p-1f) - k * 0x1.7f7d1cp-20f;  // ln 2, in two parts
  const float square = r * r;  // Terms are taken in pairs, so that fewer steps wait on each other.
  float series = r * (1.0f / 5040) + 1.0f / 720;
  series = series * square + (r * (1.0f / 120) + 1.0f / 24);
  series = series * square + (r * (1.0f / 6) + 0.5f);
  series = series * square + r + 1.0f;
  const uint32_t both = detail::BitCast<uint32_t>(shifted) - 0x4b400000u + 2 * 127;
  const uint32_t half = both >> 1;
  return series * detail::BitCast<float>(half << 23) * detail::BitCast<float>((both - half) << 23);
#endif
}

OPBOOK_INLINE double Exp(double x) {
#if defined(__CUDA_ARCH__) || defined(OPBOOK_SIMULATOR) || defined(__FAST_MATH__)
  return ::exp(x);
#else
  x = x > 710.0 ? 710.0 : x;
  x = x < -746.0 ? -746.0 : x;
  const double shifted = x * 0x1.71547652b82fep0 + 0x1.8p52;
  const double k = shifted - 0x1.8p52;
  const double r = (x - k * 0x1.62e42feep-1) - k * 0x1.a39ef35793c76p-33;
  double series = 1.0 / 6227020800;
  series = series * r + 1.0 / 479001600;
  series = series * r + 1.0 / 39916800;
  series = series * r + 1.0 / 3628800;
  series = series * r + 1.0 / 362880;
  series = series * r + 1.0 / 40320;
  series = series * r + 1.0 / 5040;
  series = series * r + 1.0 / 720;
  series = series * r + 1.0 / 120;
  series = series * r + 1.0 / 24;
  series = series * r + 1.0 / 6;
  series = series * r + 0.5;
  series = series * r + 1.0;
  series = series * r + 1.0;
  const uint64_t both = detail::BitCast<uint64_t>(shifted) - 0x4338000000000000u + 2 * 1023;
  const uint64_t half = both >> 1;
  return series * detail::BitCast<double>(half << 52) *
         detail::BitCast<double>((both - half) << 52);
#endif
}

// 1 / (1 + e^-x), accurate in both tails, where that expression overflows.
template <class T>
OPBOOK_INLINE T Sigmoid(T x) {
  const T small = Exp(-std::fabs(x));
  const T large = 1 / (1 + small);
  return x < 0 ? small * large : large;
}

namespace detail {

// Combines the first 2 * kHalf lanes pairwise, as a tree, so that each level is one vector step.
template <int kHalf, class T, class Combine>
OPBOOK_INLINE T CombineLanes(T* lanes, const Combine& combine) {
#if !defined(__CUDACC__)
#pragma GCC unroll 1  // Unrolled, it would not be vectorised.
#endif
  for (int i = 0; i < kHalf; ++i) lanes[i] = combine(lanes[i], lanes[i + kHalf]);
  if constexpr (kHalf > 1) return CombineLanes<kHalf / 2>(lanes, combine);
  return lanes[0];
}

}  // namespace detail

// Combines term(0) ... term(count - 1), calling each once. `start` must change nothing when it is
// combined, as 0.0f in a sum. A compiler may not reorder one running value, so this keeps several,
// which it can vectorise. So `combine` must be associative and commutative: an argmax has to break
// ties by index. The order is the same on every machine.
template <class T, class Combine, class Term>
OPBOOK_INLINE T VectorReduce(int64_t count, T start, const Combine& combine, const Term& term) {
  static_assert(
      !std::is_integral_v<T> || !std::is_floating_point_v<std::decay_t<decltype(term(count))>>,
      "the start is an integer, which would truncate the terms. Write VectorReduce<float>");
  constexpr int kLanes = 64;
  if (count < 16) {
    T total = start;
    for (int64_t i = 0; i < count; ++i) total = combine(total, term(i));
    return total;
  }
  T lanes[kLanes];
  for (T& lane : lanes) lane = start;
  int64_t i = 0;
  const auto step = [&](int64_t width) {
    OPBOOK_SIMD
    for (int64_t lane = 0; lane < width; ++lane) lanes[lane] = combine(lanes[lane], term(i + lane));
  };
  for (; i + kLanes <= count; i += kLanes) step(kLanes);
  step(count - i);
  return detail::CombineLanes<kLanes / 2>(lanes, combine);
}

// term(0) + ... + term(count - 1), added up as T, or as float if T is a half type.
template <class T, class Term>
OPBOOK_INLINE T VectorSum(int64_t count, const Term& term) {
  using Sum = decltype(T(0) + T(0));
  return T(VectorReduce<Sum>(
      count, 0, [](Sum a, Sum b) { return a + b; }, [&](int64_t i) -> Sum { return term(i); }));
}

// Asks for a row to be brought into the cache, and does not wait. After its first 4 KB the CPU
// reads ahead by itself. It is harmless past an array's end.
template <class T>
[[gnu::always_inline]] inline void PrefetchRow(const T* row, int64_t width) {
  constexpr int64_t kPerLine = 64 / sizeof(T), kMost = 4096 / sizeof(T);
  for (int64_t j = 0; j < width && j < kMost; j += kPerLine) __builtin_prefetch(row + j);
}

}  // namespace opbook

#endif  // OPBOOK_VECTOR_MATH_H_
