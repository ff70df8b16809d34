"""Seeded random PyTorch functions pass the checker, and fail it once a gradient is spoiled."""

import random

import pytest
import torch
from cookbook_cases import thorough_if
from helpers import normal, raises
from torch.nn import functional

import opbook

STEPS = {
    "tanh": lambda h, x: h.tanh(),
    "gelu": lambda h, x: functional.gelu(h),
    "leaky_relu": lambda h, x: functional.leaky_relu(h, 0.2),
    "abs": lambda h, x: h.abs(),
    "sine": lambda h, x: (3 * h).sin(),
    "tiny": lambda h, x: h / 1000,
    "large": lambda h, x: h * 30,
    "root": lambda h, x: (h * h + 1).sqrt(),
    "product": lambda h, x: h * x,
    "residual": lambda h, x: h + x,
    "quotient": lambda h, x: h / (x * x + 0.1),
    "maximum": lambda h, x: torch.maximum(h, x.flip(0)),
    "softmax": lambda h, x: h.softmax(-1),
    "cumsum": lambda h, x: h.cumsum(0),
    "norm": lambda h, x: functional.rms_norm(h, h.shape[-1:], eps=1e-5),
    "gram": lambda h, x: (h @ x.mT / x.shape[1]) @ (x / len(x)),
    "sort": lambda h, x: h.sort(-1).values,
}


class Spoil(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, dy):
        return 1.1 * dy


def test_the_rounding_of_a_long_sum_may_be_magnified_afterwards():
    opbook.check(lambda x: (3 * x.cumsum(0)).sin(), torch.tensor(normal((5, 4))), only="dtypes")


def test_an_overflow_on_the_way_is_named():
    with raises(opbook.CheckError, "too large for float16"):
        opbook.check(
            lambda x: x @ x.mT @ x / x.numel(), torch.tensor(normal((3, 3))), only="dtypes"
        )


@pytest.mark.parametrize("seed", [thorough_if(seed > 1, seed) for seed in range(40)])
def test_a_random_function(seed):
    rng = random.Random(seed)
    steps = rng.choices(list(STEPS), k=rng.randint(2, 5))

    def function(x):
        h = x
        for step in steps:
            h = STEPS[step](h, x)
        return h

    x = torch.tensor(normal((rng.randint(1, 5), rng.randint(2, 9)), seed=seed))
    x = x.to(rng.choice([torch.float32, torch.float64])).requires_grad_()
    print(steps, x.shape, x.dtype)
    if seed == 17:  # A long sum of the sines of a long sum. In float32 it is indeed 2% off.
        with raises(opbook.CheckError, "failed: dtypes of output", "kept in float32"):
            opbook.check(function, x, seed=seed)
    else:
        opbook.check(function, x, seed=seed)
    with raises(opbook.CheckError, "gradient of x"):
        opbook.check(lambda x: function(Spoil.apply(x)), x, seed=seed, only="gradient")
