import ml_dtypes
import numpy as np
import pytest
from scipy import stats

import opbook

DTYPES = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]


@pytest.fixture(params=["dropout", "dropout_py"])
def op(request, ops):
    return ops[request.param]


def sample(shape, dtype=np.float64):
    return np.random.default_rng(0).uniform(1, 2, shape).astype(dtype)


@pytest.mark.parametrize("p", [0.1, 0.5, 0.9])
def test_drops_are_independent_with_chance_p(op, p):
    x = sample(200_000)
    y = op(x, p=p, train=True, key=1)
    dropped = y == 0
    np.testing.assert_allclose(y[~dropped], x[~dropped] / (1 - p), 1e-15)
    assert stats.binomtest(int(dropped.sum()), x.size, p).pvalue > 1e-3
    both = dropped[::2] & dropped[1::2]
    assert stats.binomtest(int(both.sum()), both.size, p * p).pvalue > 1e-3


@pytest.mark.parametrize("shape", [(), (0, 3), (7,), (300, 301)])
@pytest.mark.parametrize("dtype", DTYPES)
def test_cxx_and_python_agree(ops, dtype, shape):
    results = []
    for name in ("dropout", "dropout_py"):
        opbook.seed(3)
        y, pullback = opbook.vjp(ops[name].instance(p=0.3), sample(shape, dtype))
        results.append(np.stack([y, *pullback(sample(shape, dtype))]))
    np.testing.assert_array_equal(*results, strict=True)
    np.testing.assert_array_equal(*results[0])


def test_inference_and_the_two_extremes(op):
    x = sample(100)
    np.testing.assert_array_equal(op(x, p=0.9), x)
    np.testing.assert_array_equal(opbook.grad(op)(x, p=0.9, train=False), np.ones(100))
    np.testing.assert_array_equal(op(x, p=0, train=True), x)
    np.testing.assert_array_equal(op(x, p=1, train=True), np.zeros(100))
    assert np.isnan(op(x * np.nan, train=True)).all()
    with pytest.raises(ValueError, match="'p' must be a float from 0 to 1; got 1.5"):
        op(x, p=1.5)


def test_each_call_has_its_own_mask_and_backward_gets_it(op):
    layer, ones = op.instance(), np.ones(100)
    a, pullback_a = opbook.vjp(layer, ones)
    b, pullback_b = opbook.vjp(layer, ones)
    assert (a != b).any()
    np.testing.assert_array_equal(pullback_a(ones)[0], a)
    np.testing.assert_array_equal(pullback_b(ones)[0], b)


def test_a_graph_follows_forwards_train_unless_pinned(op):
    x, ones = opbook.Variable("x"), np.ones(100)
    executor = opbook.group(op(x), op(x, train=True), op(x, train=False)).bind({"x": ones})
    assert [y.all() for y in executor.forward()] == [True, False, True]
    assert [y.all() for y in executor.forward(train=True)] == [False, False, True]
    executor.backward()
    np.testing.assert_array_equal(executor.grads["x"], sum(executor.outputs))
