// Compiler-specific spellings, in one place.
#ifndef OPBOOK_PORTABILITY_H_
#define OPBOOK_PORTABILITY_H_

// Marks a small function that a formula or a vectorised loop calls. It is always inlined, because
// one call left in a loop stops it from vectorising, and nvcc builds it for the GPU as well.
#if defined(__CUDACC__)
#define OPBOOK_INLINE __host__ __device__ __forceinline__
#elif defined(_MSC_VER)
#define OPBOOK_INLINE __forceinline
#else
#define OPBOOK_INLINE inline __attribute__((always_inline))
#endif

// Put before a loop whose iterations do not depend on each other, to have it vectorised.
#if defined(__CUDACC__) || defined(_MSC_VER)
#define OPBOOK_SIMD
#elif defined(__clang__)
#define OPBOOK_SIMD _Pragma("clang loop vectorize(assume_safety)")
#else
#define OPBOOK_SIMD _Pragma("GCC ivdep")
#endif

// Inlines everything that a function calls, the author's lambda included.
#if defined(__GNUC__) && !defined(__CUDACC__)
#define OPBOOK_DETAIL_FLATTEN __attribute__((flatten))
#else
#define OPBOOK_DETAIL_FLATTEN
#endif

// Clang warns when a loop marked OPBOOK_SIMD calls a function that has no vector form.
#if defined(__clang__)
#pragma clang diagnostic ignored "-Wpass-failed"
#endif

#include <cstring>

namespace opbook::detail {

template <class To, class From>
OPBOOK_INLINE To BitCast(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

}  // namespace opbook::detail

#endif  // OPBOOK_PORTABILITY_H_
