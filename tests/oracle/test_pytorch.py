"""Against PyTorch. Run by `nox -s oracle`."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import ROOT, assert_close, normal

import opbook


def assert_agrees(ours, theirs, arrays, tolerance=1e-12):
    """In the value and in every gradient. PyTorch computes in float64."""
    y, pullback = opbook.vjp(ours, *arrays)
    dy = normal(y.shape, y.dtype, 9)
    tensors = [torch.tensor(array.astype(float), requires_grad=True) for array in arrays]
    expected = theirs(*tensors)
    expected.backward(torch.tensor(dy.astype(float)))
    for got, want in zip((y, *pullback(dy)), (expected, *(t.grad for t in tensors)), strict=True):
        assert_close(got, want.detach().numpy(), tolerance)


@pytest.mark.parametrize("name", ["batch_norm", "batch_norm_py"])
@pytest.mark.parametrize("train", [True, False])
@pytest.mark.parametrize(
    ("offset", "dtype", "tolerance"), [(1, np.float64, 1e-11), (1e4, np.float32, 1e-6)]
)
@pytest.mark.parametrize("shape", [(16, 5), (4, 3, 6, 7), (8, 16, 32, 32)])
def test_batch_norm(cookbook, name, train, shape, offset, dtype, tolerance):
    x = (normal(shape) + offset).astype(dtype)
    gamma, beta, mean, var = abs(normal((4, shape[1]), dtype, 1)) + 0.5
    mean += offset
    their_mean, their_var, old_var = (
        torch.tensor(mean.astype(float)),
        torch.tensor(var.astype(float)),
        var.astype(float),
    )

    def theirs(x, gamma, beta):
        y = F.batch_norm(x, their_mean, their_var, gamma, beta, train, momentum=0.25, eps=1e-4)
        assert_close(mean, their_mean.numpy(), tolerance)  # PyTorch too updates it in forward.
        return y

    def ours(*arrays):
        return cookbook[name](*arrays, mean, var, train=train, momentum=0.75, eps=1e-4)

    assert_agrees(ours, theirs, [x, gamma, beta], tolerance)
    n = x.size / shape[1]
    unbiased = 0.75 * old_var + (var - 0.75 * old_var) * n / (n - 1) if train else var
    assert_close(unbiased, their_var.numpy(), tolerance)


def test_pytorchs_defaults_are_as_the_chapter_says():
    layer = torch.nn.BatchNorm1d(3)
    assert (layer.momentum, layer.eps, layer.affine) == (0.1, 1e-5, True)


def test_other_ops(cookbook):
    a, b, c = normal((3, 30, 4))
    assert_agrees(cookbook["swiglu"], lambda gate, up: F.silu(gate) * up, [10 * a, b])
    for name in ("nearest_distance", "nearest_distance_py"):
        assert_agrees(
            cookbook[name], lambda p, q: torch.cdist(p, q).min(dim=1).values, [a, b], 1e-9
        )
    rms_norm = opbook.build(ROOT / "docs" / "howto" / "rms_norm.cc").rms_norm
    assert_agrees(rms_norm, lambda x, w, bias: F.rms_norm(x, [4], w, 1e-6) + bias, [a, c[0], c[1]])


def test_swiglu_at_nan_and_infinity(cookbook):
    gate = np.array([np.nan, np.inf, -np.inf, 1e4, -1e4])
    y, pullback = opbook.vjp(cookbook["swiglu"], gate, np.full(5, 2.0))
    tensors = [torch.tensor(array, requires_grad=True) for array in (gate, np.full(5, 2.0))]
    expected = F.silu(tensors[0]) * tensors[1]
    expected.sum().backward()
    np.testing.assert_array_equal(
        [y, *pullback(np.ones(5))], [expected.detach(), *(t.grad for t in tensors)]
    )
