import numpy as np
import pytest
from helpers import FLOATS, normal, python_op

import opbook
from opbook import ops

X = normal((2, 3))


def outcomes(op, *arrays, **params):
    try:
        report = opbook.check(op, *arrays, **params)
    except opbook.CheckError as error:
        report = error.report
        assert all(r.detail in str(error) for r in report.results if r.status == "failed")
    return {result.check: result.status for result in report.results}


def failures(*arguments, **params):
    return {name for name, status in outcomes(*arguments, **params).items() if status == "failed"}


def test_each_fault_fails_its_own_check(faulty):
    assert failures(faulty.one_percent_off, X) == {"gradient of data"}
    assert failures(faulty.wrong_second_order, X) == {"second gradient of data"}
    assert failures(faulty.ignores_req, X) == {"req add", "req null"}
    assert failures(faulty.unsafe_inplace, X) == {"req inplace"}
    assert failures(ops.exp, X, reference=np.exp2) == {"value of output"}


def test_a_nan_gradient_fails():
    op = python_op(
        "nan_grad",
        lambda self, t, req, x, y, aux: self.assign(y[0], req[0], x[0]),
        lambda self, req, dy, x, y, dx, aux: self.assign(dx[0], req[0], np.nan),
    )
    assert "gradient of data" in failures(op, X)


def test_what_was_not_checked_is_not_called_passed(faulty, chapter):
    assert outcomes(faulty.no_gradient, X)["gradient"] == "not checked"
    assert outcomes(chapter.quadratic_fb, X, a=1.0)["second gradient"] == "not checked"
    assert outcomes(ops.relu, np.zeros(3))["gradient of data"] == "not checked"


@pytest.mark.parametrize("dtype", FLOATS)
def test_correct_ops_pass(arrays, dtype):
    x = X.astype(dtype)
    assert not failures(arrays.affine, x, weight=x[0])
    assert not failures(arrays.three, x)
    assert not failures(ops.matmul, x, x.T)
    assert not failures(ops.log, abs(x))
    assert not failures(ops.relu, x - x[0, 0])


def test_correct_ops_with_state_pass(arrays, stateful):
    total = np.ones((2, 3))
    assert not failures(arrays.weighted_sum, 2.0, [X, X])
    assert not failures(arrays.take, X[0], np.array([2, 2]))
    assert not failures(stateful.accumulate, X, total)
    assert not failures(stateful.scale_by_key, X)
    assert not failures(stateful.square, X)
    assert not failures(stateful.positives, X.ravel())
    assert (total == 1).all()
