import ml_dtypes
import numpy as np
import pytest

import opbook

DTYPES = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]


@pytest.fixture(params=["batch_norm", "batch_norm_py"])
def op(request, ops):
    return ops[request.param]


def example(shape, axis=1, dtype=np.float64):
    """data, gamma, beta, moving_mean and moving_var."""
    rng = np.random.default_rng(0)
    vectors = rng.uniform(0.5, 2, (4, shape[axis]))
    return [array.astype(dtype) for array in (rng.normal(1, 2, shape), *vectors)]


def reference(data, gamma, beta, mean, var, axis=1, train=True, eps=1e-3):
    """The output, and the batch's mean and variance."""
    x = np.moveaxis(data.astype(float), axis, -1)
    rows = x.reshape(-1, x.shape[-1])
    if train:
        mean, var = rows.mean(axis=0), rows.var(axis=0)
    y = (x - mean) / np.sqrt(var.astype(float) + eps) * gamma + beta
    return np.moveaxis(y, -1, axis), mean, var


def assert_close(got, expected, tolerance):
    assert got.shape == expected.shape
    np.testing.assert_allclose(got.astype(float), expected, tolerance, tolerance, equal_nan=False)


@pytest.mark.parametrize("train", [True, False])
@pytest.mark.parametrize(
    ("shape", "axis"), [((6, 3), 1), ((2, 3, 19), 1), ((3, 2, 4), -1), ((3, 5), 0)]
)
def test_gradient_check_on_any_axis(op, shape, axis, train):
    def output(*arrays):
        return reference(*arrays, axis=axis, train=train)[0]

    opbook.check(
        op,
        *example(shape, axis),
        axis=axis,
        train=train,
        reference=output,
        only=["value", "gradient"],
    )


@pytest.mark.parametrize("shape", [(1, 3), (3000, 70), (8, 33, 17, 17)])
def test_training_updates_the_averages_once_and_inference_not_at_all(op, shape):
    arrays = example(shape)
    old_mean, old_var = arrays[3].copy(), arrays[4].copy()
    assert_close(op(*arrays), reference(*arrays, train=False)[0], 1e-12)
    expected, mean, var = reference(*arrays, eps=0.1)
    y, pullback = opbook.vjp(lambda x: op(x, *arrays[1:], eps=0.1, momentum=0.75), arrays[0])
    pullback(y)
    assert_close(y, expected, 1e-12)
    assert_close(arrays[3], 0.75 * old_mean + 0.25 * mean, 1e-12)
    assert_close(arrays[4], 0.75 * old_var + 0.25 * var, 1e-12)


@pytest.mark.parametrize("shape", [(4096, 3), (16, 3, 32, 32)])
def test_float32_is_accurate_with_a_mean_of_ten_thousand(op, shape):
    arrays = example(shape, dtype=np.float32)
    arrays[0] = np.random.default_rng(1).normal(1e4, 1, shape).astype(np.float32)
    dy = np.random.default_rng(2).normal(size=shape).astype(np.float32)
    expected, _, var = reference(*arrays)
    y, pullback = opbook.vjp(lambda *xs: op(*xs, *arrays[3:], momentum=0), *arrays[:3])
    assert_close(y, expected, 1e-6)
    assert_close(arrays[4], var, 1e-6)
    # Taking the offset away is exact, and must not change any gradient.
    centred = [array.astype(float) for array in (arrays[0] - 1e4, *arrays[1:])]
    wide = opbook.vjp(op, *centred)[1](dy.astype(float))
    for got, want in zip(pullback(dy), wide, strict=False):
        assert_close(got, want, 1e-6)


@pytest.mark.parametrize("shape", [(0, 3), (2, 3, 0), (4, 0)])
def test_an_empty_batch_changes_nothing(op, shape):
    arrays = example(shape)
    y, pullback = opbook.vjp(op, *arrays)
    assert y.shape == shape and not any(grad.any() for grad in pullback(y))
    np.testing.assert_array_equal(arrays[3:], example(shape)[3:])


def test_nan_stays_in_its_channel(op):
    arrays = example((5, 3))
    arrays[0][2, 1] = np.nan
    assert np.isnan(op(*arrays, train=True)).sum(axis=0).tolist() == [0, 5, 0]


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_graph_makes_the_missing_arrays(op, dtype):
    node = op(opbook.Variable("x"), name="bn")
    assert node.list_arguments() == ["x", "bn_gamma", "bn_beta"]
    executor = node.bind({"x": example((4, 3, 2), dtype=dtype)[0]})
    vectors = np.float64 if dtype == np.float64 else np.float32
    np.testing.assert_array_equal(executor.aux["bn_moving_mean"], np.zeros(3, vectors), strict=True)
    np.testing.assert_array_equal(executor.aux["bn_moving_var"], np.ones(3, vectors), strict=True)
    assert executor.forward(train=True).dtype == dtype
    executor.backward()
    assert executor.grads["bn_beta"].tolist() == [8, 8, 8]


def test_bad_input(op):
    data, gamma, *rest = example((8, 4, 2))
    with pytest.raises(
        ValueError, match=r"gamma must have shape \(4,\), given data \(8, 4, 2\).*got \(3,\)"
    ):
        op(data, gamma[:3], *rest)
    with pytest.raises(ValueError, match=r"moving_var must have shape \(4,\)"):
        op(data, gamma, *rest[:2], np.ones(5))
    with pytest.raises(ValueError, match="axis 3 is out of range"):
        op(data, gamma, *rest, axis=3)
    with pytest.raises(TypeError, match="gamma must have dtype float64; got float32"):
        op(data, np.float32(gamma), *rest)
    with pytest.raises(TypeError, match="missing aux array 'moving_mean'"):
        op(data, gamma, gamma)
