"""opbook.check."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from opbook._arrays import as_inputs
from opbook._check.compare import difference, rounding
from opbook._check.example import Example, copies
from opbook._check.gradient import check_gradients
from opbook._check.report import CheckError, CheckReport, Result
from opbook._check.req import check_req
from opbook._graph.symbol import Symbol, Variable
from opbook._op import Op
from opbook._types import Spec


def _example(op: Op, arrays: tuple[Any, ...], keywords: dict[str, Any]) -> Example:
    """Sort the arguments as a call would, by making the call on stand-ins."""
    given: dict[str, Any] = {}

    def stand_in(value: Any) -> Any:
        if (
            isinstance(value, list | tuple)
            and value
            and all(isinstance(v, np.ndarray) for v in value)
        ):
            return [stand_in(item) for item in value]
        if value is None:
            return None
        given[str(len(given))] = value
        return Variable(str(len(given) - 1))

    params = {param.keyword for param in op._definition.params} | {"train", "key", "name", "device"}
    for keyword in {"out", "req"} & set(keywords):
        raise TypeError(f"check: {keyword} cannot be given; the checker tries every req itself")
    named = {k: v if k in params else stand_in(v) for k, v in keywords.items()}
    result = op(*map(stand_in, arrays), **{"name": "example"} | named)
    node = (result if isinstance(result, Symbol) else result[0])._heads()[0].node
    assert node.form is not None
    inputs = as_inputs(node.form, [entry and given.get(entry.name) for entry in node.inputs])
    inputs = [x if x is None else np.array(x, Spec.of(x).dtype, order="C") for x in inputs]
    train, key, _ = node.options
    return Example(node.form, inputs, train is not False, key or 0, np.random.default_rng(0))


def _check_forward(example: Example, reference: Callable[..., Any]) -> Iterator[Result]:
    outputs = example.forward(example.inputs)
    wide = [
        x.astype(np.float64) if i in example.differentiable() else x
        for i, x in enumerate(example.inputs)
    ]
    expected = reference(*copies(wide))
    expected = list(expected) if isinstance(expected, tuple) else [expected]
    if len(expected) != len(outputs):
        raise TypeError(f"check: reference must return {len(outputs)} arrays; got {len(expected)}")
    for got, want, argument in zip(
        outputs, map(np.asarray, expected), example.form.facts.outputs, strict=False
    ):
        steps = 4 if got.dtype.itemsize == 2 else 256
        problem = difference(argument.name, got, want, rounding(want, got.dtype, steps))
        yield Result(
            f"value of {argument.name}",
            "failed" if problem else "passed",
            problem or f"{got.size} elements, against the reference",
        )


def check(
    op: Op, /, *arrays: Any, reference: Callable[..., Any] | None = None, **params: Any
) -> CheckReport:
    """Test an op on one example call, and return a report. The arrays are not changed.

    It compares the first and second gradient of each input with finite differences, and tries
    every req mode on the forward and backward kernels. ``reference``, if given, takes the inputs
    and returns what the op should. The op runs with ``train=True`` unless told otherwise.

    Raises :class:`CheckError` if anything is wrong.
    """
    if not isinstance(op, Op):
        raise TypeError(f"check: op must be an Op, as from get_op; got {type(op).__name__}")
    example = _example(op, arrays, params)
    example.forward(example.inputs)  # An example that the op refuses is the caller's mistake.
    results = list(_check_forward(example, reference)) if reference else []
    for name, checker in ("gradient", check_gradients), ("req", check_req):
        try:
            with np.errstate(all="ignore"):
                results += checker(example)
        except Exception as error:
            results.append(Result(name, "failed", f"{type(error).__name__}: {error}"))
    report = CheckReport(op.name, results)
    if any(result.status == "failed" for result in results):
        raise CheckError(report)
    return report
