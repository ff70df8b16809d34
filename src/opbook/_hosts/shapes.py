"""This module finds the shapes of a host call's results, where sizes may be symbols.

Shape patterns with arithmetic are worked out on the symbols. Any other op infers on integers. So it
is asked at several values of each symbol, and a size that moves in step becomes a formula in them.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from opbook._base.types import Spec
from opbook._hosts.host_call import AbstractArray, HostCall
from opbook._hosts.patterns import shapes_by_pattern
from opbook._op.parsed import ParsedOp

# Small, odd, even and large, so that a rounding or a cap does not pass for a straight line.
_PROBES = (2, 3, 7, 64, 1009, 1_000_003)
_MAX_STRIDE = 16


class Sizes:
    """This class handles a host's symbols. Its defaults suit one that cannot specialise a graph."""

    host: str

    def key(self, size: Any) -> Hashable:
        return str(size)

    def example(self, size: Any) -> int:
        return 24

    def tie(self, first: Any, second: Any) -> None:
        """The op needs these to be equal. It checks that itself when it runs."""

    def fix(self, size: Any, op: str) -> int:
        raise NotImplementedError(
            f"{op}: its outputs' shapes are not sums of multiples or fractions of the size {size}, "
            f"so under {self.host} that must be a number"
        )

    def unknown(self, op: str, output: str) -> Any:
        raise NotImplementedError(
            f"{op}: the size of {output} depends on the data, but {self.host} must know it "
            "beforehand"
        )


class _Trial:
    """A trial infers the shapes of one op, on inputs of which some sizes are symbols."""

    def __init__(
        self, parsed: ParsedOp, inputs: Sequence[AbstractArray | None], sizes: Sizes
    ) -> None:
        self._parsed, self._inputs, self._sizes = parsed, inputs, sizes
        every = (size for x in inputs if x for size in x.shape)
        self.symbols = {sizes.key(size): size for size in every if type(size) is not int}

    def infer(self, values: dict[Hashable, int]) -> list[Spec | None]:
        def spec(x: AbstractArray) -> Spec:
            return Spec(
                tuple(s if type(s) is int else values[self._sizes.key(s)] for s in x.shape), x.dtype
            )

        return self._parsed.infer([spec(x) if x else None for x in self._inputs])

    def flat(self, values: dict[Hashable, int]) -> list[int] | None:
        """The outputs' sizes in a row; None if the op refuses these values."""
        try:
            return _flat(self.infer(values)[len(self._inputs) :])
        except Exception:
            return None

    def forced(self) -> dict[Hashable, int]:
        """The symbols that can have only one value, given the sizes which are numbers."""
        known = self.infer(dict.fromkeys(self.symbols, -1))
        return {
            self._sizes.key(size): found
            for x, spec in zip(self._inputs, known, strict=False)
            if x and spec and spec.shape
            for size, found in zip(x.shape, spec.shape, strict=True)
            if type(size) is not int and found >= 0
        }


def _flat(specs: Sequence[Spec | None]) -> list[int]:
    return [size for spec in specs if spec and spec.shape for size in spec.shape]


class _Growth(NamedTuple):
    """A growth says that a size is (slope * n + shift) // stride for a symbol n, plus a rest."""

    slope: int
    shift: int = 0
    stride: int = 1

    def at(self, n: Any) -> Any:
        scaled = n if self.slope == 1 else self.slope * n
        return scaled if self.stride == 1 else (scaled + self.shift) // self.stride


def _fit(
    trial: _Trial, base: dict[Hashable, int], group: list[Hashable], is_rounded: bool
) -> list[_Growth] | None:
    """Say how each size grows with these symbols: in a straight line, or rounded, as in pooling."""
    start = base[group[0]]
    near = range(start, start + (2 * _MAX_STRIDE if is_rounded else 2) + 1)
    tried = {n: trial.flat(base | dict.fromkeys(group, n)) for n in (*near, *_PROBES)}
    here, above = tried[start], tried[start + 1]
    seen = {n: sizes for n, sizes in tried.items() if sizes is not None}
    if here is None or above is None or any(len(sizes) != len(here) for sizes in seen.values()):
        return None
    strides = range(2, _MAX_STRIDE + 1) if is_rounded else ()
    rounded = [_Growth(1, shift, stride) for stride in strides for shift in range(stride)]
    found = []
    for i, size in enumerate(here):
        fitting = (
            growth
            for growth in [_Growth(above[i] - size), *rounded]
            if all(sizes[i] - size == growth.at(n) - growth.at(start) for n, sizes in seen.items())
        )
        if (growth := next(fitting, None)) is None:
            return None
        found.append(growth)
    return found


def _groups(trial: _Trial, base: dict[Hashable, int], free: list[Hashable]) -> list[list[Hashable]]:
    """Each symbol that the op lets change alone; and those that can only change together."""
    groups: dict[Hashable, list[Hashable]] = {}
    for key in free:
        is_alone = trial.flat(base | {key: base[key] + 1}) is not None
        groups.setdefault((key,) if is_alone else base[key], []).append(key)
    return list(groups.values())


def _by_pattern(
    parsed: ParsedOp, inputs: Sequence[AbstractArray | None], trial: _Trial, sizes: Sizes
) -> list[AbstractArray | None] | None:
    specs = trial.infer(dict.fromkeys(trial.symbols, -1))[len(inputs) :]  # This checks the ranks.
    dtypes = [spec.dtype for spec in specs if spec and spec.dtype is not None]
    shapes = shapes_by_pattern(parsed, [x.shape if x else None for x in inputs], sizes.tie)
    if shapes is None or len(dtypes) < len(shapes):
        return None
    return list(map(AbstractArray, shapes, dtypes))


def _output_shapes(
    parsed: ParsedOp, inputs: Sequence[AbstractArray | None], sizes: Sizes
) -> list[AbstractArray | None]:
    name, trial = parsed.signature.name, _Trial(parsed, inputs, sizes)
    is_computed = trial.symbols and parsed.signature.has_arithmetic
    if is_computed and (by_pattern := _by_pattern(parsed, inputs, trial, sizes)):
        return by_pattern
    forced = trial.forced() if trial.symbols else {}
    base = {key: sizes.example(size) for key, size in trial.symbols.items()} | forced
    specs = trial.infer(base)[len(inputs) :]
    here = _flat(specs)
    found: list[Any] = list(here)
    moved, predicted = dict(base), list(here)
    groups = _groups(trial, base, [key for key in base if key not in forced])
    for step, group in enumerate(groups, 2):
        symbols, start = [trial.symbols[key] for key in group], base[group[0]]
        growths = _fit(trial, base, group, False) or _fit(trial, base, group, True)
        for symbol in symbols:
            sizes.tie(symbols[0], symbol) if growths is not None else sizes.fix(symbol, name)
        for i, growth in enumerate(growths or ()):
            if growth.slope:
                rest, term = found[i] - growth.at(start), growth.at(symbols[0])
                found[i] = term if type(rest) is int and rest == 0 else rest + term
                predicted[i] += growth.at(start + step) - growth.at(start)
        moved |= dict.fromkeys(group, start + step * (growths is not None))
    if len(groups) > 1 and trial.flat(moved) not in (None, predicted):  # As a product would not.
        for symbol in trial.symbols.values():
            sizes.fix(symbol, name)
        found = here

    remaining = iter(found)

    def abstract(spec: Spec, output: str) -> AbstractArray:
        if spec.shape is None or spec.dtype is None:
            raise NotImplementedError(
                f"{name}: {sizes.host} must know the rank and dtype of {output} beforehand"
            )
        shape = [next(remaining) for _ in spec.shape]
        return AbstractArray(
            tuple(sizes.unknown(name, output) if type(s) is int and s < 0 else s for s in shape),
            spec.dtype,
        )

    return [
        spec and abstract(spec, output.name)
        for spec, output in zip(specs, parsed.signature.outputs, strict=True)
    ]


def result_shapes(
    call: HostCall, operands: Sequence[AbstractArray | None], sizes: Sizes
) -> list[AbstractArray | None]:
    inputs = operands[: len(call.present)]
    outputs = call.outputs_if_backward(inputs) or _output_shapes(call.parsed, inputs, sizes)
    given = [output if gives else None for output, gives in zip(outputs, call.gives, strict=True)]
    return given + [inputs[i] for i in call.new_aux]
