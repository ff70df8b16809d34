// Dual numbers: how a formula's gradient is derived.
//
// A Dual carries a value and its derivative, and each operation updates both. Running a formula on
// Dual{x, 1} therefore gives its exact derivative at x, and a Dual of Duals gives the second.
// In the mixed overloads C is a constant: a plain number, or an input that is held fixed.
#ifndef OPBOOK_DUAL_H_
#define OPBOOK_DUAL_H_

#include <opbook/real.h>

namespace opbook::detail::numbers {

template <class V>
struct Dual {
  V value;
  V derivative;

  Dual() = default;
  OPBOOK_INLINE Dual(V v, V d) : value(v), derivative(d) {}
  template <class C>
  OPBOOK_INLINE Dual(const C& constant) : value(constant), derivative(0) {}
};

template <class V>
OPBOOK_INLINE Dual<V> Chain(Dual<V> slope, Dual<V> d) {
  const V curvature = slope.derivative == 0 ? V(0) : Chain(slope.derivative, d.value);
  return {Chain(slope.value, d.value), Chain(slope.value, d.derivative) + curvature};
}

// Defines f(a, b) from its value `y` and its slopes by each argument, written in `a` and `b`.
#define OPBOOK_DETAIL_BINARY(f, result, by_a, by_b)                                 \
  template <class V>                                                                \
  OPBOOK_INLINE Dual<V> f(Dual<V> left, Dual<V> right) {                            \
    const V a = left.value, b = right.value, y = result;                            \
    return {y, Chain(V(by_a), left.derivative) + Chain(V(by_b), right.derivative)}; \
  }                                                                                 \
  template <class V, class C>                                                       \
  OPBOOK_INLINE Dual<V> f(Dual<V> left, C b) {                                      \
    const V a = left.value, y = result;                                             \
    return {y, Chain(V(by_a), left.derivative)};                                    \
  }                                                                                 \
  template <class V, class C>                                                       \
  OPBOOK_INLINE Dual<V> f(C a, Dual<V> right) {                                     \
    const V b = right.value, y = result;                                            \
    return {y, Chain(V(by_b), right.derivative)};                                   \
  }

// Defines f(x) from its slope, written in `x` and in its value `y`.
#define OPBOOK_DETAIL_UNARY(f, slope)                 \
  template <class V>                                  \
  OPBOOK_INLINE Dual<V> f(Dual<V> argument) {         \
    const V x = argument.value, y = f(x);             \
    return {y, Chain(V(slope), argument.derivative)}; \
  }

// clang-format off
// [rules]
OPBOOK_DETAIL_BINARY(operator+, a + b, 1, 1)
OPBOOK_DETAIL_BINARY(operator-, a - b, 1, -1)
OPBOOK_DETAIL_BINARY(operator*, a * b, b, a)
OPBOOK_DETAIL_BINARY(operator/, a / b, 1 / V(b), -y / b)
OPBOOK_DETAIL_UNARY(exp, y)
OPBOOK_DETAIL_UNARY(log, 1 / x)
OPBOOK_DETAIL_UNARY(sigmoid, y * sigmoid(-x))
// [/rules]
OPBOOK_DETAIL_UNARY(abs, x > 0 ? V(1) : x < 0 ? V(-1) : x * 0)
OPBOOK_DETAIL_UNARY(sqrt, 0.5 / y)
OPBOOK_DETAIL_UNARY(expm1, exp(x))
OPBOOK_DETAIL_UNARY(log1p, 1 / (1 + x))
OPBOOK_DETAIL_UNARY(sin, cos(x))
OPBOOK_DETAIL_UNARY(cos, -sin(x))
OPBOOK_DETAIL_UNARY(atan, 1 / (1 + x * x))
OPBOOK_DETAIL_UNARY(tanh, 4 * sigmoid(2 * x) * sigmoid(-2 * x))
OPBOOK_DETAIL_UNARY(erf, 1.1283791670955126 * exp(-x * x))
OPBOOK_DETAIL_UNARY(softplus, sigmoid(x))
// At zero the general slopes would be zero times infinity.
OPBOOK_DETAIL_BINARY(pow, pow(a, b),
                     a == 0 && b == 0 ? V(0) : b * pow(a, b - 1),
                     a == 0 && b >= 0 ? V(0) : y * log(V(a)))
// clang-format on

template <class V>
OPBOOK_INLINE Dual<V> operator-(Dual<V> x) {
  return {-x.value, -x.derivative};
}

// A step function is a constant wherever it has a derivative.
template <class V>
OPBOOK_INLINE Dual<V> floor(Dual<V> x) {
  return {floor(x.value), 0};
}

#define OPBOOK_DETAIL_ASSIGNMENT(op, assign)                \
  template <class V, class B>                               \
  OPBOOK_INLINE Dual<V>& operator assign(Dual<V>& a, B b) { \
    return a = a op b;                                      \
  }
OPBOOK_DETAIL_ASSIGNMENT(+, +=)
OPBOOK_DETAIL_ASSIGNMENT(-, -=)
OPBOOK_DETAIL_ASSIGNMENT(*, *=)
OPBOOK_DETAIL_ASSIGNMENT(/, /=)

#define OPBOOK_DETAIL_COMPARISON(op)                     \
  template <class V>                                     \
  OPBOOK_INLINE bool operator op(Dual<V> a, Dual<V> b) { \
    return a.value op b.value;                           \
  }                                                      \
  template <class V, class C>                            \
  OPBOOK_INLINE bool operator op(Dual<V> a, C b) {       \
    return a.value op b;                                 \
  }                                                      \
  template <class V, class C>                            \
  OPBOOK_INLINE bool operator op(C a, Dual<V> b) {       \
    return a op b.value;                                 \
  }
OPBOOK_DETAIL_COMPARISON(<)
OPBOOK_DETAIL_COMPARISON(>)
OPBOOK_DETAIL_COMPARISON(<=)
OPBOOK_DETAIL_COMPARISON(>=)
OPBOOK_DETAIL_COMPARISON(==)
OPBOOK_DETAIL_COMPARISON(!=)

}  // namespace opbook::detail::numbers

#undef OPBOOK_DETAIL_BINARY
#undef OPBOOK_DETAIL_UNARY
#undef OPBOOK_DETAIL_ASSIGNMENT
#undef OPBOOK_DETAIL_COMPARISON

#endif  // OPBOOK_DUAL_H_
