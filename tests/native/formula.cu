// Compiled by nvcc and never run: shows that a formula and its derivatives build as device code.
#include "formulas.cc"
#include "quadratic.cc"

using opbook::detail::NoParams;
using opbook::detail::Pointwise;

template <class At, class Param, class T>
__global__ void Kernel(Param p, const T* x, T* y, opbook::float16* half) {
  y[0] = At::Value(p, x);
  y[1] = At::template Slope<0>(p, x);
  At::Curvature(p, x, x, 0, y + 2, y + 3);
  opbook::RandomStream(1).EachUniform(1, 10, [=](int64_t i, float u) { half[i] = u; });
  y[4] = opbook::RandomStream(1).Normal(threadIdx.x);
  *half = opbook::bfloat16(*half + y[0]) + 1;
}

template <class Formula, class Param, size_t... kIs>
void Launch() {
  Kernel<Pointwise<Formula, Param, kIs...>, Param, float><<<1, 1>>>({}, nullptr, nullptr, nullptr);
  Kernel<Pointwise<Formula, Param, kIs...>, Param, double><<<1, 1>>>({}, nullptr, nullptr, nullptr);
}

template <class... Formulas>
void LaunchUnary() {
  (Launch<Formulas, NoParams, 0>(), ...);
}

#ifdef CALL_THE_HOST
double OnlyOnTheHost(double x);
OPBOOK_FORMULA(Bad, [](auto x) { return x * OnlyOnTheHost(2); });
void LaunchBad() { LaunchUnary<Bad>(); }
#else
void LaunchAll() {
  Launch<Quadratic, QuadraticParam, 0>();
  Launch<power_f, NoParams, 0, 1>();
  Launch<choose_f, NoParams, 0, 1>();
  Launch<Statements, NoParams, 0, 1, 2>();
  LaunchUnary<exp_f, expm1_f, log_f, log1p_f, sqrt_f, sin_f, cos_f, atan_f, tanh_f, erf_f,
              sigmoid_f, softplus_f, abs_f, floor_f, cube_f, clamp_f, rational_f>();
}
#endif
