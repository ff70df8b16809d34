"""Formulas: values against NumPy and SciPy, derivatives against finite differences."""

import numpy as np
import pytest
from helpers import NATIVE, PLACES, STRICT, assert_close, finite_differences, raises
from scipy import special

import opbook

pytestmark = [pytest.mark.asan, pytest.mark.tsan]

SIGNED = np.array([-2.3, -0.7, -0.2, 0.3, 0.9, 1.7])
CASES = {
    "same": (lambda x: x, SIGNED),
    "exp": (np.exp, SIGNED),
    "expm1": (np.expm1, SIGNED),
    "log": (np.log, abs(SIGNED)),
    "log1p": (np.log1p, abs(SIGNED)),
    "sqrt": (np.sqrt, abs(SIGNED)),
    "sin": (np.sin, SIGNED),
    "cos": (np.cos, SIGNED),
    "atan": (np.arctan, SIGNED),
    "tanh": (np.tanh, np.append(SIGNED, 0)),
    "erf": (special.erf, SIGNED),
    "sigmoid": (special.expit, np.append(SIGNED, 0)),
    "softplus": (lambda x: np.logaddexp(x, 0), np.append(SIGNED, 0)),
    "abs": (np.abs, SIGNED),
    "floor": (lambda x: np.floor(x) * x, SIGNED),
    "cube": (lambda x: x**3, np.append(SIGNED, 0)),
    "exp2": (np.exp2, SIGNED),
    "clamp": (lambda x: np.clip(x, -0.5, 1), SIGNED),
    "rational": (lambda x: (1 - x) / (2 + x * x) - 3 / (x + 9), SIGNED),
    "power": (np.power, abs(SIGNED), SIGNED[::-1]),
    "larger": (np.maximum, SIGNED, SIGNED[::-1]),
    "choose": (lambda x, y: np.where(x > y, x * y, y), SIGNED, SIGNED[::-1]),
    "first_only": (lambda x, y: x * x, SIGNED, SIGNED),
    "statements": (
        lambda x, y, z: (x * y * z + x - 2) * y / (1 + z * z),
        SIGNED,
        SIGNED[::-1],
        SIGNED + 1,
    ),
}


def by(index, f, xs):
    return lambda x: f(*xs[:index], x, *xs[index + 1 :])


@pytest.mark.parametrize("name", CASES)
def test_value_and_two_derivatives(formulas, name):
    op, (reference, *xs) = formulas[name], CASES[name]
    assert_close(op(*xs), reference(*xs), 1e-14)
    assert_close(op(*map(np.float32, xs)), reference(*xs), 1e-6)
    for i, x in enumerate(xs):
        assert_close(
            opbook.grad(by(i, op, xs))(x), finite_differences(by(i, reference, xs), x), 1e-7
        )
        for j, z in enumerate(xs):

            def slope(*xs, i=i):
                return opbook.grad(by(i, op, xs))(xs[i])

            second = opbook.grad(by(j, slope, xs))(z)
            assert_close(second, finite_differences(by(j, slope, xs), z), 1e-6)


def test_a_third_derivative_is_refused(formulas):
    with raises(NotImplementedError, "_backward__backward_sin: has no gradient", "twice"):
        opbook.grad(opbook.grad(opbook.grad(formulas.sin)))(SIGNED)


def test_a_constant_input_at_a_singularity_does_not_spoil_the_other(formulas):
    def f(y):
        return formulas.root_plus(np.zeros(6), y)

    assert_close(opbook.grad(f)(SIGNED), 2 * SIGNED)
    assert_close(opbook.grad(opbook.grad(f))(SIGNED), np.full(6, 2.0))


def test_a_double_literal_does_not_widen_float32(formulas):
    assert formulas.tiny_step(np.float32([1])) == 0
    assert formulas.tiny_step(np.float64([1])) > 0


def test_nan_goes_through_max_and_min(formulas):
    assert np.isnan(formulas.clamp(np.array([np.nan]))).all()
    assert np.isnan(formulas.larger(np.array([np.nan, 1]), np.array([1, np.nan]))).all()


def every_function(v):
    bounded = [np.minimum(v, 0.5), np.maximum(v, 0.5), np.minimum(-1, v), np.maximum(-1, v)]
    return [
        abs(v), *bounded, np.floor(v), np.sqrt(-v), np.exp(v), special.expit(v), np.expm1(v),
        np.log(-v), np.log1p(-v), v**3, 1.5**v, np.sin(v), np.cos(v), np.arctan(v), np.tanh(v),
        special.erf(v), np.log1p(np.exp(v)),
    ]  # fmt: skip


@pytest.mark.parametrize("place", PLACES)
def test_every_function_is_right_on_parameters_and_literals(place):
    library, one = opbook.build(NATIVE / "plain_numbers.cc", flags=STRICT), place(np.ones(1))
    for name, params, v in [
        ("of_double", {"d": -2.5}, -2.5),
        ("of_double", {"d": np.nan}, np.nan),
        ("of_float", {"f": -0.75}, -0.75),
        ("of_integer", {"n": -3}, -3),
        ("of_literal", {}, -2.5),
    ]:
        expected = every_function(v)
        got = [library[name](one, which=i, **params).tolist()[0] for i in range(len(expected))]
        np.testing.assert_allclose(got, expected, 1e-6 if name == "of_float" else 1e-14)
    assert library.in_helper(one, which=0, d=-2.5).tolist() == [2.5]
    assert library.own_function(one, which=0, d=-2.5).tolist() == [-17.5]


@pytest.mark.unsanitized("nvcc cannot take its CXX")
@pytest.mark.unemulated("there is no CUDA runtime for Arm here")
def test_functions_of_plain_numbers_compile_for_a_gpu(capfd):
    library = opbook.build(NATIVE / "plain_numbers.cc", flags=STRICT, device="cuda")
    assert len(opbook.cuda.kernel_resources(library)) >= 30 and capfd.readouterr().err == ""
