"""Against real MXNet 1.9.1. Run by `nox -s oracle`."""

import numpy as np
import pytest
from helpers import assert_close, normal

import opbook


@pytest.mark.parametrize(
    ("shape", "params"),
    [((16, 5), {}), ((4, 3, 6, 7), {"eps": 1e-5, "momentum": 0.7}), ((4, 6, 3), {"axis": 2})],
)
def test_batch_norm(cookbook, in_mxnet, shape, params):
    x, dy = 3 * normal(shape) + 1, normal(shape, seed=1)
    gamma, beta, mean, var = abs(normal((4, shape[params.get("axis", 1)]), seed=2)) + 0.5
    theirs = in_mxnet(
        f"""
        params = {params!r}
        results = dict(inference=nd.BatchNorm(x, gamma, beta, mean, var, fix_gamma=False, **params))
        results["fixed"] = nd.BatchNorm(x, gamma.copy(), beta, mean, var, **params)
        nd.waitall()
        for array in (x, gamma, beta):
            array.attach_grad()
        with autograd.record():
            y = nd.BatchNorm(x, gamma, beta, mean, var, fix_gamma=False, **params)
        nd.waitall()
        results["mean_after_forward"] = mean.copy()
        nd.waitall()
        y.backward(dy)
        results.update(y=y, dx=x.grad, d_gamma=gamma.grad, d_beta=beta.grad, mean=mean, var=var)
        """,
        x=x, dy=dy, gamma=gamma, beta=beta, mean=mean, var=var,
    )  # fmt: skip
    assert_close(theirs.pop("mean_after_forward"), mean)  # MXNet updates it in backward.
    for name in ("batch_norm", "batch_norm_py"):
        op, aux = cookbook[name].instance(**params), [mean.copy(), var.copy()]
        ours = {"inference": op(x, gamma, beta, *aux), "fixed": op(x, gamma**0, beta, *aux)}
        ours["y"], pullback = opbook.vjp(op, x, gamma, beta, *aux)
        ours["mean"], ours["var"] = (array.copy() for array in aux)
        ours["dx"], ours["d_gamma"], ours["d_beta"], *_ = pullback(dy)
        for key, expected in theirs.items():
            assert_close(ours[key], expected, 1e-6)  # MXNet keeps `momentum` as a float32.


def test_quadratic_and_dropout(cookbook, in_mxnet):
    x = normal(1000, np.float32)
    theirs = in_mxnet(
        """
        x.attach_grad("add")
        for _ in range(2):
            with autograd.record():
                y = nd.contrib.quadratic(x, a=2, b=3, c=4)
            y.backward()
        with autograd.train_mode():
            dropped = nd.Dropout(nd.ones_like(x), p=0.3)
        results = dict(y=y, dx=x.grad, default=nd.contrib.quadratic(x), dropped=dropped, kept=nd.Dropout(x))
        """,
        x=x,
    )
    for name in ("quadratic", "quadratic_fb", "quadratic_full", "quadratic_py"):
        executor = cookbook[name](opbook.Variable("x"), a=2, b=3, c=4).bind({"x": x}, "add")
        for _ in range(2):
            assert_close(executor.forward(train=True), theirs["y"], 1e-6)
            executor.backward()
        assert_close(executor.grads["x"], theirs["dx"], 1e-6)
        assert_close(cookbook[name](x), theirs["default"])
    for name in ("dropout", "dropout_py"):
        assert_close(
            np.unique(cookbook[name](x**0, p=0.3, train=True)), np.unique(theirs["dropped"]), 1e-6
        )
        assert_close(cookbook[name](x), theirs["kept"])


@pytest.mark.parametrize("name", ["roi_align", "roi_align_py"])
def test_roi_align(cookbook, in_mxnet, name):
    rng = np.random.default_rng(0)
    corners = rng.uniform(-4, 20, (40, 2))
    # No image is -1, because MXNet then zeroes an element of another box.
    rois = np.c_[rng.integers(0, 2, 40), corners, corners + rng.uniform(0.1, 14, (40, 2))]
    data, dy = normal((2, 3, 11, 14)), normal((40, 3, 2, 3), seed=1)
    settings = [
        {"pooled_size": (2, 3), "spatial_scale": scale, "sample_ratio": ratio, "aligned": aligned}
        for scale in (1.0, 0.5)
        for ratio in (-1, 2)
        for aligned in (False, True)
    ]
    code = f"""
    results = {{}}
    for i, params in enumerate({settings}):
        data.attach_grad(), rois.attach_grad()
        with autograd.record():
            y = nd.contrib.ROIAlign(data, rois, **params)
        y.backward(dy)
        results.update({{f"y{{i}}": y, f"data{{i}}": data.grad, f"rois{{i}}": rois.grad}})
    """
    theirs = in_mxnet(code, data=data, rois=rois, dy=dy)
    for i, params in enumerate(settings):
        y, pullback = opbook.vjp(
            lambda *xs, params=params: cookbook[name](*xs, **params), data, rois
        )
        for key, ours in zip(("y", "data", "rois"), (y, *pullback(dy)), strict=True):
            assert_close(ours, theirs[f"{key}{i}"], 1e-10)
