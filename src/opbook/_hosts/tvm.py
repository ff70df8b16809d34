"""This is the adapter for TVM. Each op becomes a Relax op, lowered to one packed function."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import ml_dtypes  # noqa: F401  (it gives NumPy the name bfloat16)
import numpy as np
import tvm
import tvm_ffi
from tvm import relax

from opbook import _core
from opbook._devices.arrays import numbers_as_arrays
from opbook._hosts.buffers import run_into
from opbook._hosts.entry import as_pure_function, key_bits, pure_call_for
from opbook._hosts.host_call import (
    AbstractArray,
    HostCall,
    is_concrete,
    pack,
)
from opbook._hosts.names import call_named, text_of
from opbook._hosts.pullback import pullback, residuals
from opbook._hosts.shapes import Sizes, result_shapes
from opbook._op.op import Instance, Op
from opbook._op.parsed import as_returned
from opbook._symbolic.hosts import Request

_PACKED = "opbook.run"
_registered: set[str] = set()


class _TvmSizes(Sizes):
    """These are TVM's symbolic sizes."""

    host = "TVM"

    def __init__(self) -> None:
        self._seen: list[Any] = []

    def key(self, size: Any) -> Hashable:
        """Two variables may share a name."""
        self._seen.append(size)
        return next(i for i, known in enumerate(self._seen) if known.same_as(size))


def _abstract_of(value: Any, what: str = "an array") -> AbstractArray:
    ty = value.ty
    if (
        not isinstance(ty, relax.TensorType)
        or not isinstance(ty.shape, relax.ShapeExpr)
        or not ty.dtype
    ):
        raise TypeError(f"{what} must be a tensor whose shape and dtype Relax knows; got {ty}")
    sizes = (int(size) if isinstance(size, tvm.tirx.IntImm) else size for size in ty.shape.values)
    return AbstractArray(tuple(sizes), np.dtype(str(ty.dtype)))


def _run(text: str, *tensors: Any) -> None:
    call, views = call_named(text), [_core.view(tensor) for tensor in tensors]
    operands = call.unpack(views, lambda view: AbstractArray(view.shape, view.dtype))
    run_into(call, operands, call.spread(views[len(views) - sum(call.has_result) :]))


def _host_call_of(expr: Any) -> HostCall:
    return call_named(str(expr.attrs["site"]))


def _infer_type(expr: Any, *context: object) -> Any:
    call = _host_call_of(expr)
    operands = call.unpack(expr.args, _abstract_of)
    names = [f"{call.signature.name}: {argument.name}" for argument in call.signature.inputs]
    abstracts = [
        _abstract_of(x, name) if is_concrete(x) else x
        for x, name in zip(operands, names, strict=False)
    ]
    results = result_shapes(call, abstracts, _TvmSizes())
    types = [relax.TensorType(x.shape, x.dtype.name) for x in results if x]
    return types[0] if len(types) == 1 else tvm.ir.TupleType(types)


def _legalize(builder: Any, expr: Any) -> Any:
    types = list(expr.ty.fields) if isinstance(expr.ty, tvm.ir.TupleType) else expr.ty
    return relax.call_dps_packed(
        _PACKED, [tvm.ir.StringImm(str(expr.attrs["site"])), *expr.args], types
    )


def _items(value: Any, count: int) -> list[Any]:
    return [value] if count == 1 else [relax.TupleGetItem(value, i) for i in range(count)]


def _make_call(call: HostCall, operands: Sequence[Any]) -> Any:
    name = "opbook." + re.sub(r"\W", "_", call.signature.name)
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
    arguments = pack(operands, lambda x, shape: relax.op.zeros(shape, x.dtype.name))
    return relax.Call(tvm.ir.Op.get(name), arguments, {"site": text_of(call)})


class _GradientSteps:
    """This builder replays a gradient recipe on Relax expressions."""

    abstract = staticmethod(_abstract_of)
    natives: Mapping[str, Any] = MappingProxyType({})

    def __init__(self, blocks: Any) -> None:
        self._blocks = blocks

    def items(self, value: Any, count: int) -> list[Any]:
        return [value] if count == 1 else [self._blocks.emit(item) for item in _items(value, count)]

    def apply(self, call: HostCall, operands: list[Any]) -> Sequence[Any]:
        call = call.whole
        return call.spread(
            self.items(self._blocks.emit(_make_call(call, operands)), sum(call.has_result))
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


def _gradient(result: Any, expr: Any, result_grad: Any, blocks: Any) -> list[Any]:
    call, builder = _host_call_of(expr), _GradientSteps(blocks)
    call.signature.refuse_recorded_writes("Keep it out of the function that is differentiated")
    operands, count = call.unpack(expr.args, _abstract_of), sum(call.has_result)
    results, grads = (call.spread(builder.items(x, count)) for x in (result, result_grad))

    def is_float(x: Any) -> bool:
        return is_concrete(x) and _abstract_of(x).dtype.kind not in "biu"

    # Relax does not say which gradients it wants, and later removes those that go unused.
    extras = len(operands) - len(call.present)
    constant = [*call.signature.aux, *[not call.has_memory] * extras]
    wanted = tuple(is_float(x) and not skip for x, skip in zip(operands, constant, strict=True))
    grads = [dy if is_float(dy) and not builder.is_zeros(dy) else None for dy in grads]
    found = pullback(
        call, residuals(call, operands, results, wanted, builder), grads, wanted, builder
    )
    present = [grad for grad, x in zip(found, operands, strict=True) if x is not None]
    return [
        relax.op.zeros_like(x) if grad is None else grad
        for grad, x in zip(present, expr.args, strict=True)
    ]


def _as_key(name: str, key: Any) -> Any:
    if (bits := key_bits(key)) is not None:
        return relax.const(bits.view(np.int64).reshape(()), "int64")
    if isinstance(key, relax.Expr):
        abstract = _abstract_of(key, f"{name}: key")
        if abstract.dtype == np.int64 and abstract.shape in ((), (1,)):
            return key
    raise TypeError(
        f"{name}: is random, so it needs key=, an int64 tensor of one element or an integer from 0 "
        f"to 2**64 - 1; got {key!r:.100}"
    )


def _call(request: Request) -> Any:
    call, values, key = pure_call_for(request, "TVM"), request.inputs, request.key
    parsed, signature = call.parsed, call.signature
    blocks = relax.BlockBuilder.current()
    for i, (value, argument) in enumerate(zip(values, signature.inputs, strict=True)):
        if isinstance(value, relax.Expr):
            values[i] = blocks.normalize(value) if blocks else value
        elif not isinstance(value, np.generic | int | float | None):
            raise TypeError(
                f"{signature.name}: {argument.name} must be a Relax expression; got "
                f"{type(value).__name__}"
            )
    for i, number in numbers_as_arrays(parsed, values, lambda x: _abstract_of(x).dtype).items():
        values[i] = relax.const(number, number.dtype.name)
    operands = call.abstracted(values, _abstract_of)
    expr = _make_call(call, operands + [_as_key(signature.name, key) for _ in range(call.has_key)])
    count = sum(call.has_result)
    results = call.spread(_items(blocks.emit(expr) if blocks and count > 1 else expr, count))
    return as_returned(call.shown(results))


def as_function(op: Op | Instance) -> Callable[..., Any]:
    return as_pure_function(op, _call)


tvm_ffi.register_global_func(_PACKED, _run, override=True)
