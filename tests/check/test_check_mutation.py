"""The checker is itself checked: every result of every chapter's op is corrupted, and must be found."""

import runpy

import numpy as np
import pytest
from cookbook_cases import OPS, PART_TWO, cases, every_third, thorough_if
from helpers import FLOATS, normal, raises, simple_op

import opbook
from opbook._check.harness.runner import Runner


def one_element(y):
    y = y.astype(float)
    y.flat[np.random.default_rng(y.size).integers(y.size)] += 1 + np.abs(y).max()
    return y


MUTATIONS = {
    "NaN": lambda y: np.full(y.shape, np.nan),
    "infinity": lambda y: np.full(y.shape, np.inf),
    "zeros": np.zeros_like,
    "one element": one_element,
    "sign": np.negative,
    "five percent": lambda y: 1.05 * y.astype(float),
}


def corrupt(monkeypatch, dtype, result, mutate):
    """Spoils one result, as it leaves the kernels, in every call that is made in that dtype."""

    def spoiled(method):
        def run_and_spoil(self, *args, **kwargs):
            run = method(self, *args, **kwargs)
            # A straight-through gradient is the incoming one, which must stay as it is.
            run.grads = {i: grad.copy() for i, grad in run.grads.items()}
            y = run.results().get(result)
            is_new = result.endswith("_grad") == bool(run.grads)
            if is_new and y is not None and y.size and run.case.inputs[0].dtype == dtype:
                y[...] = mutate(y)
            return run

        return run_and_spoil

    for name in ("forward", "backward"):
        monkeypatch.setattr(Runner, name, spoiled(getattr(Runner, name)))


@pytest.mark.parametrize(
    "name", every_third(OPS[: -len(PART_TWO)]) + [thorough_if(True, name) for name in PART_TWO]
)
def test_every_corruption_of_a_chapters_op_is_found(name, monkeypatch):
    case, missed, tried = cases()[name], [], 0
    call = runpy.run_path(str(case.chapter / "examples.py"))["EXAMPLES"][name][0] | {"train": True}
    signature = case.op.instance(**case.params)._parsed.signature
    results = [a.name for a in signature.outputs[: signature.num_visible]]
    # roi_align's boxes are labels, whose gradient of zero most of these would leave as it is.
    inputs = [a for i, a in enumerate(signature.inputs) if a.aux or i < len(case.inputs)]
    results += [a.name + "_grad" * (not a.aux) for a in inputs if a.name != "rois"]
    for dtype in (d for d in FLOATS if np.dtype(d).name in signature.inputs[0].dtypes):
        for result in results:
            checks = ["value", "gradient", "dtypes"] if dtype == np.float64 else ["dtypes"]
            if dtype == np.float64 and result.endswith("_grad"):
                checks = ["gradient"]
            for kind, mutate in MUTATIONS.items():
                with monkeypatch.context() as patch:
                    corrupt(patch, dtype, result, mutate)
                    tried += 1
                    try:
                        opbook.check(case.op, **call, only=checks)
                        missed.append(f"{result} in {np.dtype(dtype)}: {kind}")
                    except opbook.CheckError:
                        pass
    assert tried >= 24 and not missed


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("kind", MUTATIONS)
def test_an_op_with_one_dtype_is_held_to_its_reference(dtype, kind):
    op = simple_op(lambda x: MUTATIONS[kind](2 * x), dtypes=[dtype])
    with raises(opbook.CheckError, "value"):
        opbook.check(op, normal(40, dtype), reference=lambda x: 2 * x, only="value")


def test_a_mask_does_not_hide_the_other_elements():
    def masked(x, factor=1):
        return np.where(np.arange(x.size) % 2, factor * x, -1e30)

    with raises(opbook.CheckError, "value of output"):
        opbook.check(simple_op(lambda x: masked(x, 2)), normal(8), reference=masked, only="value")


def test_large_integers_are_compared_exactly():
    with raises(opbook.CheckError, "value of output"):
        opbook.check(
            simple_op(lambda x: x + 1), np.array([2**60]), reference=lambda x: x, only="value"
        )


def test_nothing_but_nan_fails_without_a_reference():
    with raises(opbook.CheckError, "all 3 elements of the result are NaN or infinite"):
        opbook.check(simple_op(lambda x: x * np.nan), normal(3))


@pytest.mark.parametrize("x", [np.ones(0), -np.ones(3)], ids=["empty", "outside the domain"])
def test_a_check_that_judged_nothing_has_not_passed(x):
    report = opbook.check(opbook.ops.sqrt, x, reference=np.sqrt)
    passed = {result.check for result in report.results if result.status == "passed"}
    # dtypes also tries positive values.
    assert passed == {"runs", "bounds", "inference", "inputs", *["dtypes"] * bool(x.size)}


def test_a_bug_of_the_checkers_own_is_not_taken_for_a_refusal(monkeypatch):
    forward = Runner.forward

    def buggy(self, case, *args, **kwargs):
        assert "other values" not in case.label, "a bug"
        return forward(self, case, *args, **kwargs)

    monkeypatch.setattr(Runner, "forward", buggy)
    with raises(RuntimeError, "the checker itself failed", "a bug"):
        opbook.check(opbook.ops.tanh, normal(4), only="gradient")


def test_a_gradient_that_draws_new_random_numbers_is_found():
    def masked(attrs, ctx, inputs, req, outputs):
        ctx.assign(outputs[0], req[0], inputs[0] * ctx.random_uniform(inputs[0].shape))

    builder = opbook.register_op("masked").set_attr("FResourceRequest", ["random"])
    builder.set_attr("FCompute", masked).set_attr("FGradient", lambda n, dy: [builder.op(dy[0])])
    with raises(opbook.CheckError, "gradient of data"):
        opbook.check(builder.op, normal(4), only="gradient")
