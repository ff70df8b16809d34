"""Plain NumPy functions, and the parameters, losses and slowness of our own ops."""

import time

import numpy as np
import pytest
from helpers import normal, python_op, raises, simple_op
from scipy import special

import opbook

X = normal((4, 6))


def test_a_numpy_function():
    report = opbook.check(
        special.softmax,
        X,
        axis=1,
        reference=lambda x, axis: np.exp(x - special.logsumexp(x, axis, keepdims=True)),
    )
    passed = {result.check for result in report.results if result.status == "passed"}
    assert passed >= {"value", "layout", "parameters", "sizes", "unwritten"}
    assert "gradient" not in passed


def skips_the_last(x):
    y = np.empty(x.shape)
    y[:-1] = x[:-1]
    return y


@pytest.mark.parametrize(
    ("function", "check"),
    [
        (lambda x: x.ravel("K").cumsum(), "layout"),
        (lambda x: np.add(x, 1, out=x).sum(), "inputs"),
        (skips_the_last, "unwritten"),
        (lambda x: np.exp(x) / np.exp(x).sum(), "value"),
    ],
)
def test_a_bug_in_a_numpy_function(function, check):
    with pytest.raises(opbook.CheckError) as caught:
        opbook.check(function, X, only=check)
    assert caught.value.report.findings[0].check == check


def test_an_ops_parameters_are_varied():
    def init(self, scale: float = 1.0, flipped: bool = False):
        opbook.CustomOpProp.__init__(self)
        self.factor = -scale if flipped else scale
        self.slope = {"scale": -1 if flipped else 1, "flipped": scale, None: self.factor}[bug]

    for bug in ("scale", "flipped", None):
        op = python_op(
            "scaled",
            lambda self, t, req, x, y, aux: self.assign(y[0], req[0], x[0] * self.prop.factor),
            lambda self, req, dy, x, y, dx, aux: self.assign(
                dx[0], req[0], dy[0] * self.prop.slope
            ),
            __init__=init,
        )
        if bug is None:
            assert "2 other values of scale, flipped" in str(opbook.check(op, X, only="parameters"))
        else:
            with raises(opbook.CheckError, f"parameters of {bug}", "in the gradient check"):
                opbook.check(op, X, only="parameters")


@pytest.mark.parametrize(
    ("factor", "is_right"), [(1, True), (1 / 4, True), (-1, False), (2, False)]
)
def test_a_loss_whose_output_is_the_loss(factor, is_right):
    init = lambda self: opbook.CustomOpProp.__init__(self, need_top_grad=False)
    op = simple_op(lambda x: x * x / 2, lambda x, dy: factor * x, __init__=init)
    if is_right:
        assert "24 of 24 elements" in str(opbook.check(op, X, only="gradient"))
    else:
        with raises(opbook.CheckError, "gradient of data"):
            opbook.check(op, X, only="gradient")


def test_slowness_at_a_larger_size_is_no_hang():
    def slow(x):
        time.sleep(60 * (x.size > 2000))
        return x

    report = opbook.check(simple_op(slow), X, only="sizes", timeout=1)
    assert "may just be slowness" in str(report)


def test_a_maximum_over_all_rows_is_no_false_alarm():
    opbook.check(lambda x: x / np.abs(x).max(initial=1), X, only="sizes")


def test_a_shared_mask_that_depends_only_on_signs():
    kept = {}

    def value(x):
        kept["mask"] = x > 0
        return x * kept["mask"]

    with raises(opbook.CheckError, "forward A, forward B, backward A"):
        opbook.check(
            simple_op(value, lambda x, dy: dy * kept["mask"]), normal((3, 4)), only="state"
        )


def test_a_tail_that_no_single_axis_leaves():
    def value(x):
        return 2 * x + (x.size % 4 != 0)

    with raises(opbook.CheckError, "sizes", "(5, 5)"):
        opbook.check(simple_op(value), normal((4, 4)), reference=lambda x: 2 * x, only="sizes")


@pytest.mark.parametrize("seed", range(4))
def test_a_fine_ripple_is_no_false_alarm(seed):
    op = simple_op(
        lambda x: x + np.sin(4000 * x) ** 2 / 4000, lambda x, dy: dy * (1 + np.sin(8000 * x))
    )
    opbook.check(op, normal((3, 4), seed=seed), only="gradient", seed=seed)


def scalar_op(value, gradient=None, **prop):
    return simple_op(
        value, gradient, list_shape_patterns=lambda self: {"data": "(n)", "output": "()"}, **prop
    )


def test_a_scalar_loss_is_tried_on_a_long_axis():
    def make(wide):
        return scalar_op(
            lambda x: np.cumsum(np.append(x, x.dtype.type(0)), dtype=wide)[-1],
            lambda x, dy: np.full_like(x, dy),
            dtypes=["float16", "float64"],
        )

    opbook.check(make(np.float64), normal(8), only="dtypes")
    with raises(opbook.CheckError, "kept in float16"):
        opbook.check(make(None), normal(8), only="dtypes")


def test_a_scalar_loss_that_is_a_few_percent_off_in_bfloat16():
    def make(factor):
        return scalar_op(
            lambda x: np.square(x.astype(float)).sum() * (factor if x.itemsize == 2 else 1),
            dtypes=["bfloat16", "float64"],
        )

    opbook.check(make(1), normal(8), only="dtypes")
    with raises(opbook.CheckError, "in bfloat16", "output is 1.05 times what is expected"):
        opbook.check(make(1.05), normal(8), only="dtypes")


@pytest.mark.parametrize("seed", range(12))
def test_rows_that_mix_may_give_copies_by_chance(seed):
    def mirrored(x):
        return x + 2 * x[::-1]

    opbook.check(simple_op(mirrored, lambda x, dy: mirrored(dy)), X[:3], only="sizes", seed=seed)


def test_a_wrong_path_is_found_though_rows_mix():
    def less_the_peak(x):
        return x - x.max(initial=-np.inf) + (len(x) == 129)

    with raises(opbook.CheckError, "(129, 6)", "wrong path"):
        opbook.check(simple_op(less_the_peak), X, only="sizes")
