"""Comparing arrays so that NaN fails, and saying where they first differ."""

from typing import Any

import numpy as np

from opbook._types import Array


def epsilon(dtype: np.dtype[Any]) -> float:
    """The gap between 1 and the next value; 0 for integers."""
    return {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 2.0**-23, "float64": 2.0**-52}.get(
        dtype.name, 0.0
    )


def index_text(flat: int, shape: tuple[int, ...]) -> str:
    return f"[{', '.join(str(int(i)) for i in np.unravel_index(flat, shape)) or '()'}]"


def difference(
    name: str, got: Array, expected: Array, tolerance: Array | float = 0.0
) -> str | None:
    """Describe the first element that is out of tolerance. NaN matches only an expected NaN."""
    if got.shape != expected.shape:
        return f"{name} has shape {got.shape}; expected {expected.shape}"
    with np.errstate(all="ignore"):
        a, b = got.astype(np.float64), expected.astype(np.float64)
        close = np.isfinite(b) & (np.abs(a - b) <= tolerance)
        wrong = np.flatnonzero(~(close | (a == b) | (np.isnan(a) & np.isnan(b))))
    if not wrong.size:
        return None
    first = int(wrong[0])
    return (
        f"{name}{index_text(first, got.shape)} is {a.flat[first]:.6g}; "
        f"expected {b.flat[first]:.6g} ({wrong.size} of {got.size} elements differ)"
    )


def rounding(expected: Array, dtype: np.dtype[Any], steps: float) -> Array:
    """A tolerance of some rounding steps, at the size of each element and of its neighbours."""
    size = np.nan_to_num(np.abs(expected.astype(np.float64)), nan=0, posinf=0)
    tolerance: Array = steps * epsilon(dtype) * (size + (size.mean() if size.size else 0))
    return tolerance
