import ml_dtypes
import numpy as np
import pytest
from scipy.special import softmax

import opbook

TOLERANCES = {np.float16: 4e-3, ml_dtypes.bfloat16: 3e-2, np.float32: 2e-5, np.float64: 1e-12}
SHAPES = [(1,), (0, 4), (3, 0), (5, 7), (2, 3, 40), (6, 1032), (131, 3)]
SPECIAL = np.array(
    [
        [-np.inf, 0, 1, -np.inf] * 2,
        [1e4, -1e4, 0, 1e4] * 2,
        [-3e4] * 8,
        [-np.inf] * 8,
        [0, np.inf, 1, 2] * 2,
        [0, 1, 2, 3, 4, np.nan, 6, 7],
    ]
)


def assert_right(op, move, shape, dtype, **params):
    x, dy = np.random.default_rng(0).normal(scale=2, size=(2, *shape)).astype(dtype)
    y, pullback = opbook.vjp(lambda x: op(x, **params), move(x))
    (dx,) = pullback(move(dy))
    p, dy = softmax(x.astype(float), -1) if x.size else x, dy.astype(float)
    for got, want in [(y, p), (dx, p * (dy - (p * dy).sum(-1, keepdims=True)))]:
        assert got.dtype == dtype and got.shape == shape
        got, tolerance = opbook.sim.asnumpy(got).astype(float), TOLERANCES[dtype]
        np.testing.assert_allclose(
            got, want.astype(float), tolerance, tolerance / 4, equal_nan=False
        )


def assert_special_values(op, move, **params):
    with np.errstate(invalid="ignore"):
        got = opbook.sim.asnumpy(op(move(SPECIAL), **params))
    np.testing.assert_allclose(got[:3], softmax(SPECIAL[:3], -1), equal_nan=False)
    assert np.isnan(got[3:]).all()


@pytest.mark.parametrize("name", ["softmax", "softmax_py"])
def test_on_the_cpu(ops, name):
    for dtype in TOLERANCES:
        for shape in SHAPES:
            assert_right(ops[name], np.asarray, shape, dtype)
    assert_special_values(ops[name], np.asarray)
    with pytest.raises(ValueError, match=f"{name}: data must have"):
        ops[name](np.float32(1))


@pytest.mark.parametrize("rung", [1, 2, 3, 4])
def test_each_cuda_rung(built, move, rung):
    for dtype in TOLERANCES:
        for shape in SHAPES:
            assert_right(built["softmax"], move, shape, dtype, rung=rung)
    assert_special_values(built["softmax"], move, rung=rung)
