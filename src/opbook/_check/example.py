"""The example call, which every check runs again with small changes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opbook import _core
from opbook._check.compare import epsilon
from opbook._form import Form
from opbook._types import Array, Spec


@dataclass
class Example:
    form: Form
    inputs: list[Any]  # arrays, or None where absent
    train: bool
    key: int
    rng: np.random.Generator

    def visit(self) -> _core.Visit:
        return _core.Visit(self.train, self.key, None)

    def forward(self, inputs: Sequence[Any]) -> list[Array]:
        """The visible outputs. The op works on copies, so it cannot disturb the next run."""
        outputs = _core.invoke(self.form.core, copies(inputs), None, None, self.visit(), None)
        return outputs[: self.form.facts.num_visible]

    def differentiable(self) -> list[int]:
        pairs = enumerate(zip(self.inputs, self.form.facts.aux, strict=True))
        return [i for i, (x, aux) in pairs if x is not None and not aux and epsilon(x.dtype)]

    def widened(self) -> list[Any]:
        """The inputs in the widest float dtype that the op accepts."""
        for dtype in (np.float64, np.float32):
            inputs = [
                x.astype(dtype)
                if x is not None and epsilon(x.dtype) and np.dtype(dtype).name in argument.dtypes
                else x
                for x, argument in zip(self.inputs, self.form.facts.inputs, strict=True)
            ]
            specs = [None if x is None else Spec.of(x) for x in inputs]
            try:
                self.form.infer(specs + [Spec()] * len(self.form.facts.outputs))
            except TypeError:
                continue
            return inputs
        return self.inputs

    def random_like(self, array: Array) -> Array:
        """Values of either sign, none near zero."""
        values = self.rng.uniform(0.5, 1.5, array.shape) * self.rng.choice([-1, 1], array.shape)
        return np.asarray(values if epsilon(array.dtype) else np.abs(values) > 1).astype(
            array.dtype
        )


def copies(arrays: Sequence[Any]) -> list[Any]:
    return [array.copy() if isinstance(array, np.ndarray) else array for array in arrays]
