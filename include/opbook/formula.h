// The first form of an op: one expression, applied to every element.
//
// Only the innermost loops are templates. Threads, req and the half types are handled by code that
// is compiled once, which is why a formula builds quickly.
#ifndef OPBOOK_FORMULA_H_
#define OPBOOK_FORMULA_H_

#include <opbook/dual.h>

#include <cstddef>
#include <utility>

// Defines the struct `Name` from a generic lambda. The lambda takes the op's parameter struct, if
// it has one, and then one `auto` for each input. It is wrapped in a struct because nvcc cannot
// launch a generic lambda, but can launch a struct that calls one.
#define OPBOOK_FORMULA(Name, ...)                              \
  struct Name {                                                \
    static constexpr const char* kSource = #__VA_ARGS__;       \
    template <class... Args>                                   \
    OPBOOK_INLINE auto operator()(const Args&... args) const { \
      return (__VA_ARGS__)(args...);                           \
    }                                                          \
  }

namespace opbook::detail {

inline constexpr int kMaxFormulaInputs = 32;

struct NoParams {};

// A formula at one point, with its first and second derivatives. kIs counts the inputs.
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

// Reads `count` elements of each input and writes as many of each output. An output may be an
// input.
using FormulaLoop = void (*)(const void* params, const void* const* inputs, void* const* outputs,
                             int64_t count);

struct FormulaKernels {
  const char* source;
  FormulaLoop forward[2];   // for float, then double
  FormulaLoop backward[2];  // the last input is the gradient of the output
  void (*curvature)(const void* params, const double* x, const double* direction, int by,
                    double* first, double* second);
};

template <class Formula, class Param, size_t... kIs>
struct FormulaLoops {
  using At = Pointwise<Formula, Param, kIs...>;
  // In a local copy the parameters cannot alias the arrays, so they stay in registers.
  using Local = std::conditional_t<std::is_trivially_copyable_v<Param>, const Param, const Param&>;

  template <class T>
  OPBOOK_DETAIL_FLATTEN static void Forward(const void* params, const void* const* inputs,
                                            void* const* outputs, int64_t count) {
    Local p = *static_cast<const Param*>(params);
    const T* const in[] = {static_cast<const T*>(inputs[kIs])...};
    T* const out = static_cast<T*>(outputs[0]);
    OPBOOK_SIMD
    for (int64_t i = 0; i < count; ++i) {
      const T x[] = {in[kIs][i]...};
      out[i] = At::Value(p, x);
    }
  }

  template <class T>
  OPBOOK_DETAIL_FLATTEN static void Backward(const void* params, const void* const* inputs,
                                             void* const* outputs, int64_t count) {
    Local p = *static_cast<const Param*>(params);
    const T* const in[] = {static_cast<const T*>(inputs[kIs])...};
    const T* const out_grad = static_cast<const T*>(inputs[sizeof...(kIs)]);
    T* const in_grads[] = {static_cast<T*>(outputs[kIs])...};
    OPBOOK_SIMD
    for (int64_t i = 0; i < count; ++i) {
      const T x[] = {in[kIs][i]...};
      const T dy = out_grad[i];
      const T slopes[] = {At::template Slope<kIs>(p, x)...};
      ((in_grads[kIs][i] = dy * slopes[kIs]), ...);
    }
  }

  static void Curvature(const void* params, const double* x, const double* direction, int by,
                        double* first, double* second) {
    At::Curvature(*static_cast<const Param*>(params), x, direction, by, first, second);
  }
};

template <class Formula, class Param, size_t... kIs>
FormulaKernels MakeFormulaKernels(std::index_sequence<kIs...>) {
  static_assert(sizeof...(kIs) <= kMaxFormulaInputs, "a formula takes at most 32 inputs");
  using Loops = FormulaLoops<Formula, Param, kIs...>;
  return {Formula::kSource,
          {&Loops::template Forward<float>, &Loops::template Forward<double>},
          {&Loops::template Backward<float>, &Loops::template Backward<double>},
          &Loops::Curvature};
}

}  // namespace opbook::detail

#endif  // OPBOOK_FORMULA_H_
