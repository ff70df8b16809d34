"""This module makes a call a pure function, which a host can trace, merge, drop or repeat.

Its operands are the op's inputs and aux arrays, then any extras, then the key. Its results are all
of the op's outputs, then the new aux arrays. An absent one is None, and keeps its place.

A host that traces cannot carry op state from forward to backward. So a backward step gets its
forward's operands as extras, and runs that again first.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from opbook import _core
from opbook._base.abi import NULL, WRITE
from opbook._devices.device import CPU, Device
from opbook._devices.find import to_host
from opbook._op.parsed import Flags, ParsedOp


@dataclass(slots=True, unsafe_hash=True)
class AbstractArray:
    """An abstract array has a shape and a dtype. Its sizes may be a host's symbols."""

    shape: tuple[Any, ...]
    dtype: np.dtype[Any]
    device: Any = None


def is_concrete(value: Any) -> bool:
    """Say whether an operand is an array with values, and not absent or abstract."""
    return value is not None and type(value) is not AbstractArray


def pack(operands: Sequence[Any], empty: Callable[[AbstractArray, Any], Any]) -> list[Any]:
    """Return a host's arguments. An abstract array travels with one more axis, of size 0."""
    given = [x for x in operands if x is not None]
    return [x if is_concrete(x) else empty(x, (*x.shape, 0)) for x in given]


class GradientStep(NamedTuple):
    """A gradient step says where a host call stands in the FGradient or FJvp of another."""

    parent: HostCall
    has_seed: Flags
    wanted: Flags
    step: int
    is_jvp: bool


@dataclass(eq=False, repr=False)
class HostCall:
    """A host call is a parsed op as a pure function from operands to results."""

    parsed: ParsedOp
    train: bool
    present: Flags  # for each input
    gives: Flags  # for each output
    #: The host keeps the forward call's context, with its key and state; aux changes in place.
    is_carried: bool = False
    #: The aux arrays have nowhere to go, so it is an error if they change.
    is_frozen: bool = False
    gradient_step: GradientStep | None = None

    def __post_init__(self) -> None:
        self.signature = signature = self.parsed.signature
        self.aux = [i for i, is_aux in enumerate(signature.aux) if is_aux]
        parent = self.gradient_step.parent if self.gradient_step else None
        #: The forward call whose key and state it uses.
        self.origin: HostCall = parent.origin if parent and signature.is_backward else self
        first = self.origin.signature
        self.runs_python: bool = signature.is_python or first.is_python
        self.has_key: bool = first.random and not self.is_carried
        self.reruns = self.origin is not self and first.has_state and not self.is_carried
        self.has_memory: bool = first.has_memory
        self.new_aux = [] if self.is_carried or self.is_frozen else self.aux
        #: It is native code from arrays to one visible output, with no effects.
        self.is_plain = signature.num_visible == 1 and not (
            self.runs_python
            or self.aux
            or any(signature.ignored)
            or first.random
            or first.has_state
            or first.is_loss
        )
        self.cache: dict[Any, Any] = {}

    def __repr__(self) -> str:
        return self.signature.name

    @cached_property
    def is_abstract(self) -> list[bool | None]:
        """For each operand, whether only its shape is used; None if it is absent."""
        own = [
            skip if there else None
            for skip, there in zip(self.signature.ignored, self.present, strict=True)
        ]
        first = self.origin
        if self.reruns:
            own += first.is_abstract[: len(first.present)] + [False] * first.num_compared
        return own + [False] * self.has_key

    @property
    def has_result(self) -> list[bool]:
        """Say, for each output and new aux array, whether the call gives it."""
        return [*self.gives, *(self.present[i] for i in self.new_aux)]

    def spread(self, given: Iterable[Any]) -> list[Any]:
        """Return a host's results, with None in the place of each that the call does not give."""
        remaining = iter(given)
        return [next(remaining) if is_given else None for is_given in self.has_result]

    def shown(self, results: Sequence[Any]) -> list[Any]:
        """Return those results that the caller of a pure function gets."""
        return [*results[: self.signature.num_visible], *results[len(self.gives) :]]

    def outputs_if_backward(self, inputs: Sequence[Any]) -> list[Any] | None:
        """For a backward kernel, return the operands that its outputs, the gradients, are like."""
        if forward := self.parsed.core.forward():
            start = forward.signature().num_visible
            return list(inputs[start : start + len(self.gives)])
        return None

    def abstracted(self, arrays: Sequence[Any], abstract_of: Callable[[Any], Any]) -> list[Any]:
        """Return the inputs, with an abstract array for each of which only the shape is used."""
        pairs = zip(arrays, self.is_abstract, strict=False)
        return [abstract_of(x) if is_abstract else x for x, is_abstract in pairs]

    def unpack(self, arguments: Iterable[Any], abstract_of: Callable[[Any], Any]) -> list[Any]:
        """Return the operands that :func:`pack` was given."""
        remaining = iter(arguments)
        given = [None if kind is None else next(remaining) for kind in self.is_abstract]
        found = self.abstracted(given, abstract_of)
        return [x if is_concrete(x) else x and replace(x, shape=x.shape[:-1]) for x in found]

    @property
    def num_compared(self) -> int:
        """A Python op may draw on a generator that no key controls, so its rerun is verified."""
        return self.signature.num_visible * self.signature.is_python

    @cached_property
    def whole(self) -> HostCall:
        """Return this call with the outputs that its own gradient could need."""
        if all(self.gives) or self.parsed.core.wraps_backward:
            return self
        return replace(self, gives=(True,) * len(self.gives))

    @cached_property
    def frozen(self) -> HostCall:
        return replace(self, is_frozen=True) if self.new_aux else self

    def run(
        self,
        operands: Sequence[Any],
        device: Device = CPU,
        context: _core.CallContext | None = None,
        outs: list[Any] | None = None,
        in_place: bool = False,
    ) -> list[Any]:
        """Run on a device's arrays. A carried call passes its ``context``.

        With ``in_place`` the call changes its own operands, and not copies of them.
        """
        arrays = [(x.shape, x.dtype) if type(x) is AbstractArray else x for x in operands]
        inputs = arrays[: len(self.present)]
        req = None if all(self.gives) else [WRITE if gives else NULL for gives in self.gives]
        if self.is_carried:
            return device.invoke(self.parsed.core, inputs, outs, req, context, None)
        key = int.from_bytes(to_host(arrays.pop()).tobytes(), "little") if self.has_key else None
        context = _core.CallContext(self.train, key, None)
        if self.reruns:
            self.origin._rerun(arrays[len(inputs) :], device, context)
        own = inputs if in_place else self._with_own_aux(inputs, device)
        outputs = device.invoke(self.parsed.core, own, outs, req, context, None)
        for i in self.aux if self.is_frozen else ():
            if not _same(inputs[i], own[i], device):
                self._refuse_update(self.signature.inputs[i].name)
        return outputs + [own[i] for i in self.new_aux]

    def _with_own_aux(self, inputs: list[Any], device: Device) -> list[Any]:
        pairs = zip(inputs, self.signature.aux, strict=True)
        return [device.duplicate(x) if is_aux and x is not None else x for x, is_aux in pairs]

    def _rerun(self, extras: list[Any], device: Device, context: _core.CallContext) -> None:
        count = len(self.present)
        inputs = self._with_own_aux(extras[:count], device)
        again = device.invoke(self.parsed.core, inputs, None, None, context, None)
        # With batch axes, the first run may have had another batch, and so rounded otherwise.
        agree = _close if self.signature.batch_axes else _same
        if not all(agree(a, b, device) for a, b in zip(extras[count:], again, strict=False)):
            raise RuntimeError(
                f"{self.signature.name}: a host that traces runs forward again before backward, "
                "but this time it gave other values. Draw random numbers with random_uniform or "
                "random_normal"
            )

    def _refuse_update(self, aux: str) -> None:
        name = self.origin.signature.name
        if self.gradient_step:
            raise NotImplementedError(
                f"{name}: backward changes the aux array {aux}, which a host that traces cannot "
                "pass on. Update it in forward, or use the op from plain PyTorch or opbook.vjp"
            )
        raise NotImplementedError(
            f"{name}: under vmap each example would change the one array {aux}. Map over that too"
            + ("" if self.signature.written else ", or pass train=False")
        )


def _same(a: Any, b: Any, device: Device) -> bool:
    return a is None or device.get(a).tobytes() == device.get(b).tobytes()


def _close(a: Any, b: Any, device: Device) -> bool:
    """Say whether two arrays agree in the first half of their digits."""
    if _same(a, b, device):
        return True
    if a.dtype.kind in "biu":
        return False
    first, second = (np.asarray(device.get(x), np.float64) for x in (a, b))
    scale = np.abs(first[np.isfinite(first)]).max(initial=0)
    eps = ml_dtypes.finfo(a.dtype).eps  # type: ignore[no-untyped-call]
    tolerance = float(eps) ** 0.5 * scale
    return bool(np.allclose(first, second, rtol=0, atol=tolerance, equal_nan=True))


def host_call_for(
    node: _core.Node, train: bool, present: Flags, is_carried: bool = False
) -> HostCall:
    """Make the host call for a user's call."""
    calls, key = vars(node), (train, present, is_carried)
    call: HostCall | None = calls.get(key)  # type: ignore[call-overload]
    if call is None:
        parsed = ParsedOp(node)
        gives = (True,) * len(parsed.signature.outputs)
        call = calls[key] = HostCall(parsed, train, present, gives, is_carried)  # type: ignore[index]
    return call


def refuse_memory(call: HostCall, state: object, host: str) -> None:
    """An instance's state is an effect, which a host that traces would merge or drop."""
    if state is not None and call.has_memory:
        raise NotImplementedError(
            f"{call.signature.name}: an instance with state cannot be used under {host}, which may "
            "merge, drop or repeat calls. Use the op itself. Or, if results never depend on what "
            "the state holds, declare it a cache (state_is_cache, or TStateIsCache)"
        )
