// A formula at one point, with its derivatives. The CPU's loops and the CUDA kernels both call it.
#ifndef OPBOOK_POINTWISE_H_
#define OPBOOK_POINTWISE_H_

#include <opbook/dual.h>

#include <cstddef>

namespace opbook::detail {

struct NoParams {};

// kIs counts the inputs.
template <class Formula, class Param, size_t... kIs>
struct Pointwise {
  template <class... Numbers>
  static OPBOOK_INLINE auto Call([[maybe_unused]] const Param& p, Numbers... xs) {
    if constexpr (std::is_same_v<Param, NoParams>) {
      return Formula{}(xs...);
    } else {
      return Formula{}(p, xs...);
    }
  }

  template <class T>
  static OPBOOK_INLINE T Value(const Param& p, const T* x) {
    using Real = numbers::Real<T>;
    return Real(Call(p, Real(x[kIs])...)).value;
  }

  // The other inputs stay plain: that is faster than a zero derivative, and right at infinity.
  template <bool kVaries, class T>
  static OPBOOK_INLINE auto Seed(T x) {
    if constexpr (kVaries) {
      return numbers::Dual<numbers::Real<T>>(x, 1);
    } else {
      return numbers::Real<T>(x);
    }
  }

  // The derivative by input kBy.
  template <size_t kBy, class T>
  static OPBOOK_INLINE T Slope(const Param& p, const T* x) {
    const numbers::Dual<numbers::Real<T>> y = Call(p, Seed<kIs == kBy>(x[kIs])...);
    return y.derivative.value;
  }

  // The derivative along `direction`, and the derivative of that by input `by`.
  template <class T>
  static OPBOOK_INLINE void Curvature(const Param& p, const T* x, const T* direction, int by,
                                      T* first, T* second) {
    using Inner = numbers::Dual<numbers::Real<T, true>>;
    using Outer = numbers::Dual<Inner>;
    const Outer y = Call(p, Outer(Inner(x[kIs], direction[kIs]), int{kIs} == by)...);
    *first = y.value.derivative.value;
    *second = y.derivative.derivative.value;
  }
};

}  // namespace opbook::detail

#endif  // OPBOOK_POINTWISE_H_
