"""The op's gradient, and the gradient of that, against finite differences."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from opbook._check.compare import epsilon, index_text
from opbook._check.example import Example, copies
from opbook._check.report import Result
from opbook._graph import tape
from opbook._graph.node import Options
from opbook._graph.vjp import vjp
from opbook._types import Array

# Each element costs four runs of the op, so a larger input is sampled.
_MAX_ELEMENTS = 128

Function = Callable[[Sequence[Any]], Sequence[Any]]


def _weighted(outputs: Sequence[Any], weights: Sequence[Any]) -> Array:
    parts = [
        (y.astype(np.float64) * w).ravel()
        for y, w in zip(outputs, weights, strict=True)
        if w is not None
    ]
    return np.concatenate(parts)


def _slope(
    f: Function, inputs: list[Any], weights: Sequence[Any], which: int, flat: int, eps: float
) -> tuple[float, float] | None:
    """A derivative and a bound on its error; None at a kink or at the edge of the domain."""
    centre = float(inputs[which].flat[flat])
    step = eps ** (1 / 3) * max(abs(centre), 0.1)
    points, values = [], []
    for offset in (-1, -0.5, 0, 0.5, 1):
        moved = list(inputs)
        moved[which] = inputs[which].copy()
        moved[which].flat[flat] = centre + offset * step
        points.append(float(moved[which].flat[flat]))
        values.append(_weighted(f(moved), weights))
    if len({value.shape for value in values}) > 1:
        return None
    table = np.array(values)
    table = table[:, (table != table[2]).any(axis=0) & ~np.isnan(table).all(axis=0)]
    slopes = np.diff(table, axis=0).sum(axis=1) / np.diff(points)
    noise = (
        16
        * eps
        * (np.abs(table[2]).sum() + np.abs(np.nan_to_num(values[2], posinf=0, neginf=0)).mean())
        / step
    )
    # On a smooth function the four slopes change evenly.
    bend = np.abs(np.diff(slopes, 2)).max()
    if not np.isfinite(slopes).all() or bend > 4 * noise + 0.01 * np.abs(slopes).max():
        return None
    return float(slopes[1:3].mean()), float(noise + 2 * bend)


def _compare(
    name: str, example: Example, f: Function, traced: Function, inputs: list[Any]
) -> Iterator[Result]:
    outputs = f(inputs)
    weights = [example.random_like(y) if epsilon(y.dtype) else None for y in outputs]
    if all(weight is None or not weight.size for weight in weights):
        yield Result(name, "not checked", "the op has no float output with elements")
        return
    grads = vjp(lambda *xs: tuple(traced(xs)), *copies(inputs))[1](tuple(weights))
    for which in example.differentiable():
        x, argument = inputs[which], example.form.facts.inputs[which].name
        eps = max(epsilon(array.dtype) for array in (x, *outputs))
        chosen = np.arange(x.size)
        if x.size > _MAX_ELEMENTS:
            chosen = np.unique([0, x.size - 1, *example.rng.choice(x.size, _MAX_ELEMENTS - 2)])
        wrong, checked = [], 0
        for flat in map(int, chosen):
            if found := _slope(f, inputs, weights, which, flat, eps):
                checked += 1
                got, (expected, error) = float(grads[which].flat[flat]), found
                if not abs(got - expected) <= error + max(10 * eps ** (2 / 3), 1e-6) * abs(
                    expected
                ):
                    wrong.append((flat, got, expected))
        label = f"{name} of {argument}"
        if wrong:
            flat, got, expected = wrong[0]
            yield Result(
                label,
                "failed",
                f"at {argument}{index_text(flat, x.shape)} = {float(x.flat[flat]):.6g} "
                f"the op gives {got:.6g}, but finite differences give {expected:.6g} "
                f"({len(wrong)} of {checked} elements are wrong)",
            )
        elif checked:
            yield Result(label, "passed", f"{checked} of {x.size} elements, in {x.dtype}")
        else:
            yield Result(label, "not checked", "the op is not smooth at any element of the example")


def check_gradients(example: Example) -> Iterator[Result]:
    if not example.differentiable():
        yield Result("gradient", "not checked", "the op has no float input")
        return
    if example.form.facts.signature.is_loss:
        yield Result("gradient", "not checked", "a loss's backward is not its output's derivative")
        return
    inputs = example.widened()
    weights = tuple(
        example.random_like(y) if epsilon(y.dtype) else None for y in example.forward(inputs)
    )

    def traced(xs: Sequence[Any]) -> Sequence[Any]:
        aux = example.form.facts.aux
        xs = [
            given.copy() if is_aux else x for x, given, is_aux in zip(xs, inputs, aux, strict=True)
        ]
        return tape.call(example.form, xs, Options(example.train, example.key))

    def gradient(xs: Sequence[Any]) -> Sequence[Any]:
        grads = vjp(lambda *inner: tuple(traced(inner)), *copies(xs))[1](weights)
        return [grads[i] for i in example.differentiable()]

    for name, f, on_symbols in (
        ("gradient", example.forward, traced),
        ("second gradient", gradient, gradient),
    ):
        try:
            results = list(_compare(name, example, f, on_symbols, inputs))
        except NotImplementedError:
            yield Result(name, "not checked", "the op has none, and refuses to give one")
            return
        yield from results
        if any(result.status == "failed" for result in results):
            return
