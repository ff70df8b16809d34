import ml_dtypes
import numpy as np
import pytest

import opbook

QUADRATICS = ["quadratic", "quadratic_fb", "quadratic_full", "quadratic_py"]
DTYPES = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
PARAMS = {"a": 1.5, "b": -2.0, "c": 0.25}


def quadratic(x):
    return 1.5 * x**2 - 2.0 * x + 0.25


def swiglu(gate, up):
    return gate / (1 + np.exp(-gate)) * up


def normal(shape, dtype=np.float64, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def assert_close(got, expected, dtype):
    assert got.dtype == dtype and got.shape == np.shape(expected)
    eps = float(ml_dtypes.finfo(dtype).eps)
    np.testing.assert_allclose(got.astype(float), expected, 4 * eps, 8 * eps, equal_nan=False)


@pytest.mark.parametrize("shape", [(), (0, 3), (3, 0), (1,), (37,), (300, 301)])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", QUADRATICS)
def test_quadratic_forward_and_backward(ops, name, dtype, shape):
    x, dy = normal(shape, dtype), normal(shape, dtype, 1)
    y, pullback = opbook.vjp(lambda x: ops[name](x, **PARAMS), x)
    assert_close(y, quadratic(x.astype(float)), dtype)
    assert_close(pullback(dy)[0], dy.astype(float) * (3 * x.astype(float) - 2), dtype)


@pytest.mark.parametrize("shape", [(), (0, 3), (37,), (300, 301)])
@pytest.mark.parametrize("dtype", DTYPES)
def test_swiglu_forward_and_backward(ops, dtype, shape):
    arrays = [normal(shape, dtype, seed) for seed in range(3)]
    gate, up, dy = (array.astype(float) for array in arrays)
    y, pullback = opbook.vjp(ops["swiglu"], *arrays[:2])
    d_gate, d_up = pullback(arrays[2])
    s = 1 / (1 + np.exp(-gate))
    assert_close(y, swiglu(gate, up), dtype)
    assert_close(d_gate, dy * up * s * (1 + gate * (1 - s)), dtype)
    assert_close(d_up, dy * gate * s, dtype)


def test_swiglu_stays_finite_far_from_zero(ops):
    gate, up = np.float32([-1e4, -100, 100, 1e4]), np.float32([2, 2, 2, 2])
    y, pullback = opbook.vjp(ops["swiglu"], gate, up)
    assert_close(y, [0, 0, 200, 2e4], np.float32)
    assert_close(pullback(np.ones_like(y))[0], [0, 0, 2, 2], np.float32)


@pytest.mark.parametrize("name", QUADRATICS)
def test_nan_and_infinity_pass_through(ops, name):
    x = np.float32([np.nan, np.inf, -np.inf])
    np.testing.assert_array_equal(ops[name](x, **PARAMS), [np.nan, np.inf, np.inf])


@pytest.mark.parametrize("name", QUADRATICS)
def test_integers_are_refused(ops, name):
    with pytest.raises(TypeError, match=r"data must have dtype .*float64; got int64"):
        ops[name](np.arange(3))


@pytest.mark.parametrize("name", ["quadratic", "quadratic_full"])
def test_second_derivative(ops, name):
    curvature = opbook.grad(opbook.grad(lambda x: ops[name](x, **PARAMS)))
    assert_close(curvature(normal(4)), [3.0] * 4, np.float64)
