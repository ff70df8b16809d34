"""Comparing arrays so that NaN fails, and saying where they first differ."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from opbook._types import Array

_EPSILONS = {"e": 2.0**-10, "f": 2.0**-23, "d": 2.0**-52}


def epsilon(dtype: np.dtype[Any]) -> float:
    """The gap between 1 and the next value; 0 for integers."""
    return 0.0 if dtype.kind in "biu" else _EPSILONS.get(dtype.char, 2.0**-7)


def magnitude(array: Array) -> Array:
    """Absolute values in float64, with 0 for what is not finite."""
    sizes = np.abs(np.asarray(array, np.float64))
    return np.where(np.isfinite(sizes), sizes, 0)


def typical(array: Array) -> float:
    return float(magnitude(array).mean()) if array.size else 0.0


def element(name: str, flat: int, shape: tuple[int, ...]) -> str:
    return f"{name}[{', '.join(str(int(i)) for i in np.unravel_index(flat, shape)) or '()'}]"


def numbers(got: float, expected: float) -> tuple[str, str]:
    """With enough digits to tell them apart."""
    digits = next((n for n in (6, 10) if f"{got:.{n}g}" != f"{expected:.{n}g}"), 17)
    return f"{got:.{digits}g}", f"{expected:.{digits}g}"


def difference(
    name: str, got: Array, expected: Array, tolerance: Array | float = 0.0
) -> str | None:
    """Describe the first element that is out of tolerance. NaN matches only an expected NaN."""
    if got.shape != expected.shape:
        return f"{name} has shape {got.shape}; expected {expected.shape}"
    if got.dtype == expected.dtype and got.tobytes() == expected.tobytes():
        return None
    a, b = np.asarray(got, np.float64), np.asarray(expected, np.float64)
    close = (np.isfinite(b) & (np.abs(a - b) <= tolerance)) | np.isposinf(tolerance)
    wrong = np.flatnonzero(~(close | (a == b) | (np.isnan(a) & np.isnan(b))))
    if not wrong.size:
        return None
    first = int(wrong[0])
    shown = numbers(a.flat[first], b.flat[first])
    return (
        f"{element(name, first, got.shape)} is {shown[0]}; expected {shown[1]} "
        f"({wrong.size} of {got.size} elements differ)"
    )


def rounding(expected: Array, dtype: np.dtype[Any], steps: float) -> Array:
    """A tolerance of some rounding steps, at the size of each element and of its neighbours."""
    return steps * epsilon(dtype) * (magnitude(expected) + typical(expected))


def first_difference(
    got: Mapping[str, Array], expected: Mapping[str, Array], steps: float = 0
) -> tuple[str, str] | None:
    """The name of the first array that differs, and how."""
    for name, array in expected.items():
        tolerance = rounding(array, array.dtype, steps) if steps else 0.0
        if name in got and (problem := difference(name, got[name], array, tolerance)):
            return name, problem
    return None
