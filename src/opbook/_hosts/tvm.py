"""TVM as a host. Each op becomes a Relax op, which is lowered to one packed function."""

import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import ml_dtypes  # noqa: F401  (it gives NumPy the name bfloat16)
import numpy as np
import tvm
import tvm_ffi
from tvm import relax

from opbook import _core
from opbook._form import Form
from opbook._hosts.buffers import run_into
from opbook._hosts.find import as_pure_function, numbers_as_arrays, refuse_out
from opbook._hosts.names import site_named, text_of
from opbook._hosts.pullback import pullback, residuals
from opbook._hosts.shapes import Sizes, result_shapes
from opbook._hosts.site import Ghost, Site, refuse_memory, site_for
from opbook._op import Instance, Op

_PACKED = "opbook.run"
_registered: set[str] = set()


class _TvmSizes(Sizes):
    host = "TVM"

    def __init__(self) -> None:
        self._seen: list[Any] = []

    def key(self, size: Any) -> Hashable:
        """Two variables may share a name."""
        self._seen.append(size)
        return next(i for i, known in enumerate(self._seen) if known.same_as(size))


def _ghost_of(value: Any, what: str = "an array") -> Ghost:
    ty = value.ty
    if (
        not isinstance(ty, relax.TensorType)
        or not isinstance(ty.shape, relax.ShapeExpr)
        or not ty.dtype
    ):
        raise TypeError(f"{what} must be a tensor whose shape and dtype Relax knows; got {ty}")
    sizes = (int(size) if isinstance(size, tvm.tirx.IntImm) else size for size in ty.shape.values)
    return Ghost(tuple(sizes), np.dtype(str(ty.dtype)))


def _spread(site: Site, arguments: Sequence[Any], ghost_of: Callable[[Any], Ghost]) -> list[Any]:
    """The operands. A ghost travels as a tensor with one more axis, of size 0."""
    remaining = iter(arguments)
    given = [None if is_ghost is None else next(remaining) for is_ghost in site.ghosts]
    ghosts = [
        ghost_of(x) if is_ghost else None for x, is_ghost in zip(given, site.ghosts, strict=True)
    ]
    return [
        Ghost(ghost.shape[:-1], ghost.dtype) if ghost else x
        for ghost, x in zip(ghosts, given, strict=True)
    ]


def _gives(site: Site) -> list[bool]:
    return [*site.gives, *(site.present[i] for i in site.new_aux)]


def _results(site: Site, items: Sequence[Any]) -> list[Any]:
    remaining = iter(items)
    return [next(remaining) if gives else None for gives in _gives(site)]


def _run(text: str, *tensors: Any) -> None:
    site, views = site_named(text), [_core.view(tensor) for tensor in tensors]
    operands = _spread(site, views, lambda view: Ghost(view.shape, view.dtype))
    run_into(site, operands, _results(site, views[len(views) - sum(_gives(site)) :]))


def _site_of(call: Any) -> Site:
    return site_named(str(call.attrs["site"]))


def _infer_type(call: Any, *context: object) -> Any:
    site = _site_of(call)
    operands = _spread(site, call.args, _ghost_of)
    names = [f"{site.facts.name}: {argument.name}" for argument in site.facts.inputs]
    ghosts = [
        x if x is None or type(x) is Ghost else _ghost_of(x, name)
        for x, name in zip(operands, names, strict=False)
    ]
    types = [
        relax.TensorType(x.shape, x.dtype.name)
        for x in result_shapes(site, ghosts, _TvmSizes())
        if x
    ]
    return types[0] if len(types) == 1 else tvm.ir.TupleType(types)


def _legalize(builder: Any, call: Any) -> Any:
    types = list(call.ty.fields) if isinstance(call.ty, tvm.ir.TupleType) else call.ty
    return relax.call_dps_packed(
        _PACKED, [tvm.ir.StringImm(str(call.attrs["site"])), *call.args], types
    )


def _items(value: Any, count: int) -> list[Any]:
    return [value] if count == 1 else [relax.TupleGetItem(value, i) for i in range(count)]


def _make_call(site: Site, operands: Sequence[Any]) -> Any:
    name = "opbook." + re.sub(r"\W", "_", site.facts.name)
    if name not in _registered:
        _registered.add(name)
        attributes = {
            "FInferType": _infer_type,
            "FLegalize": _legalize,
            "FPrimalGradient": _gradient,
            "FPurity": True,
        }
        for attribute, value in attributes.items():
            tvm.ir.register_op_attr(name, attribute, value)
    arguments = [
        relax.op.zeros((*x.shape, 0), x.dtype.name) if type(x) is Ghost else x
        for x in operands
        if x is not None
    ]
    return relax.Call(tvm.ir.Op.get(name), arguments, {"site": text_of(site)})


class _Builder:
    ghost = staticmethod(_ghost_of)

    def __init__(self, blocks: Any) -> None:
        self._blocks = blocks

    def items(self, value: Any, count: int) -> list[Any]:
        return [value] if count == 1 else [self._blocks.emit(item) for item in _items(value, count)]

    def apply(self, site: Site, operands: list[Any]) -> Sequence[Any]:
        site = site.whole
        return _results(
            site, self.items(self._blocks.emit(_make_call(site, operands)), sum(_gives(site)))
        )

    def detach(self, value: Any) -> Any:
        return value

    def scale(self, grad: Any, by_mean_of: list[Any]) -> Any:
        flat = [relax.op.astype(relax.op.flatten(dy), grad.ty.dtype) for dy in by_mean_of]
        return self._blocks.emit(relax.op.multiply(grad, relax.op.mean(relax.op.concat(flat))))

    def is_zeros(self, value: Any) -> bool:
        """Relax fills in zeros for the gradient of an output that nothing uses."""
        while isinstance(value, relax.Var | relax.TupleGetItem):
            if isinstance(value, relax.Var):
                value = self._blocks.lookup_binding(value)
            else:
                whole = self._blocks.lookup_binding(value.tuple_value)
                value = whole.fields[value.index] if isinstance(whole, relax.Tuple) else None
        return isinstance(value, relax.Call) and getattr(value.op, "name", "") == "relax.zeros"


def _gradient(result: Any, call: Any, result_grad: Any, blocks: Any) -> list[Any]:
    site, builder = _site_of(call), _Builder(blocks)
    operands, count = _spread(site, call.args, _ghost_of), sum(_gives(site))
    results, grads = (_results(site, builder.items(x, count)) for x in (result, result_grad))

    def is_float(x: Any) -> bool:
        return x is not None and type(x) is not Ghost and _ghost_of(x).dtype.kind not in "biu"

    # Relax does not say which gradients it wants, and later removes those that go unused.
    extras = len(operands) - len(site.present)
    constant = [*site.facts.aux, *[not site.has_memory] * extras]
    wanted = tuple(is_float(x) and not skip for x, skip in zip(operands, constant, strict=True))
    grads = [dy if is_float(dy) and not builder.is_zeros(dy) else None for dy in grads]
    found = pullback(
        site, residuals(site, operands, results, wanted, builder), grads, wanted, builder
    )
    present = [grad for grad, x in zip(found, operands, strict=True) if x is not None]
    return [
        relax.op.zeros_like(x) if grad is None else grad
        for grad, x in zip(present, call.args, strict=True)
    ]


def _as_key(name: str, key: Any) -> Any:
    if isinstance(key, int | np.integer) and 0 <= key < 2**64:
        return relax.const(np.array(key, np.uint64).view(np.int64), "int64")
    if isinstance(key, relax.Expr):
        ghost = _ghost_of(key, f"{name}: key")
        if ghost.dtype == np.int64 and ghost.shape in ((), (1,)):
            return key
    raise TypeError(
        f"{name}: is random, so it needs key=, an int64 tensor of one element or an integer from 0 "
        f"to 2**64 - 1; got {key!r:.100}"
    )


def _call(
    node: _core.Node,
    values: list[Any],
    out: Any,
    req: Any,
    train: bool | None,
    key: Any,
    state: _core.State | None,
    device: object,
) -> Any:
    form = Form(node)
    facts = form.facts
    refuse_out(facts.name, out, req, "in Relax")
    site = site_for(node, bool(train), tuple(x is not None for x in values))
    refuse_memory(site, state, "TVM")
    blocks = relax.BlockBuilder.current()
    for i, (value, argument) in enumerate(zip(values, facts.inputs, strict=True)):
        if isinstance(value, relax.Expr):
            values[i] = blocks.normalize(value) if blocks else value
        elif not isinstance(value, np.generic | int | float | None):
            raise TypeError(
                f"{facts.name}: {argument.name} must be a Relax expression; got "
                f"{type(value).__name__}"
            )
    for i, number in numbers_as_arrays(form, values, lambda x: _ghost_of(x).dtype).items():
        values[i] = relax.const(number, number.dtype.name)
    operands = [
        _ghost_of(x) if is_ghost else x for x, is_ghost in zip(values, site.ghosts, strict=False)
    ]
    call = _make_call(site, operands + [_as_key(facts.name, key) for _ in range(site.has_key)])
    count = sum(_gives(site))
    results = _results(site, _items(blocks.emit(call) if blocks and count > 1 else call, count))
    shown = [*results[: facts.num_visible], *results[len(site.gives) :]]
    return shown[0] if len(shown) == 1 else tuple(shown)


def as_function(op: Op | Instance) -> Callable[..., Any]:
    return as_pure_function(op, _call)


tvm_ffi.register_global_func(_PACKED, _run, override=True)
