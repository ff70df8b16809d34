"""This module takes a user's call on tensors."""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd.forward_ad import unpack_dual
from torch.autograd.graph import increment_version

from opbook import _core
from opbook._devices.arrays import numbers_as_arrays
from opbook._hosts.host_call import HostCall, host_call_for, refuse_memory
from opbook._hosts.torch import arrays, autograd, checkpoint, internals, library, onnx, shortcut
from opbook._hosts.torch.arrays import NUMPY_DTYPES
from opbook._hosts.torch.autograd import is_recorded, is_traced
from opbook._hosts.torch.internals import is_transformed, unwrapped
from opbook._op.parsed import ParsedOp, as_returned
from opbook._symbolic.dispatch import dispatch
from opbook._symbolic.hosts import Request
from opbook._symbolic.ufunc import call_in_memory_order

_HALVES = (torch.float16, torch.bfloat16)


def _as_tensors(parsed: ParsedOp, values: list[Any], device: Any) -> tuple[list[Any], Any]:
    """The inputs, checked, and their device."""
    signature, first = parsed.signature, "device="
    for value, argument in zip(values, signature.inputs, strict=True):
        if not isinstance(value, torch.Tensor):
            continue
        what = f"{signature.name}: {argument.name}"
        if value.dtype not in NUMPY_DTYPES:
            raise TypeError(
                f"{what} must have dtype {', '.join(argument.dtypes)}; got {value.dtype}"
            )
        if value.layout != torch.strided or value.is_nested:
            raise TypeError(
                f"{what} must be a dense tensor; got one that is "
                f"{'nested' if value.is_nested else value.layout}"
            )
        if argument.aux and (value.is_neg() or (value.requires_grad and not argument.written)):
            raise ValueError(
                f"{what} is changed in place, so it must be a plain buffer; got one that requires "
                "grad, or is negated"
            )
        if device is None:
            first, device = argument.name, value.device
        elif value.device != device:
            raise ValueError(
                f"{what} must be on the same device as {first}, which is {device}; got "
                f"{value.device}. Nothing is copied between devices unasked"
            )
    others = [i for i, x in enumerate(values) if x is not None and not isinstance(x, torch.Tensor)]
    if others:
        numbers = numbers_as_arrays(
            parsed, values, lambda x: NUMPY_DTYPES.get(getattr(x, "dtype", None))
        )
        for i in others:
            if i not in numbers or signature.aux[i]:
                raise TypeError(
                    f"{signature.name}: {signature.inputs[i].name} must be a tensor, in a call for "
                    f"PyTorch; got {type(values[i]).__name__}"
                )
            values[i] = torch.full(
                (), numbers[i].item(), dtype=arrays.TORCH_DTYPES[numbers[i].dtype], device=device
            )
    return values, device


def _autocast(parsed: ParsedOp, tensors: list[Any]) -> list[Any]:
    """Autocast mixes half precision with float32. An op that does not take the mix gets float32."""
    signature = parsed.signature
    takes_anything = signature.is_python and all(
        len(a.dtypes) == len(NUMPY_DTYPES) for a in signature.inputs
    )
    try:
        given = [... if x is None else NUMPY_DTYPES[x.dtype] for x in tensors]
        parsed.infer_dtypes(given)
        if not takes_anything:
            return tensors
    except TypeError:
        pass
    pairs = zip(tensors, signature.aux, strict=True)
    return [
        x.float() if x is not None and x.dtype in _HALVES and not is_aux else x
        for x, is_aux in pairs
    ]


def _is_training(op: str, tensors: list[Any]) -> bool:
    """The default: true while PyTorch records."""
    if is_transformed():
        if internals.is_transform_differentiating():
            return bool(torch.is_grad_enabled())
        tensors = [unwrapped(x) for x in tensors if x is not None]
    return is_recorded(tensors) or _core.default_train() or checkpoint.will_be_recorded(op)


def _key(call: HostCall, key: int | None) -> Any:
    """Draw from PyTorch's generator, so that manual_seed, vmap and checkpointing govern it."""
    if key is None:
        return torch.randint(2**63 - 1, (), dtype=torch.int64, device="cpu")
    return torch.full((), key - (key >> 63 << 64), dtype=torch.int64, device="cpu")


def _write_back(aux: Any, new: Any) -> None:
    if not is_transformed() or internals.is_wrapped(aux):
        aux.copy_(new.detach())
        return
    with internals.without_transforms():  # torch.func would refuse to touch what is closed over.
        aux.copy_(unwrapped(new).detach())


def _call_purely(call: HostCall, tensors: list[Any], key: int | None, device: Any) -> Sequence[Any]:
    operands = call.abstracted(tensors, arrays.abstract_of)
    keys = [_key(call, key) for _ in range(call.has_key)]
    if call.signature.written and not is_transformed():
        return library.write(call, operands + keys)
    for i in call.aux if call.signature.has_state else ():  # Backward runs forward again, on these.
        operands[i] = None if operands[i] is None else operands[i].clone()
    results = autograd.apply(call, operands + keys, None, device)
    for i, new in zip(call.aux, results[len(call.gives) :], strict=True):
        if new is not None:
            _write_back(tensors[i], new)
    return results


def _call_into(
    call: HostCall, tensors: list[Any], request: Request, context: _core.CallContext, device: Any
) -> Any:
    out, req = request.out, request.req
    name, several = call.signature.name, isinstance(out, tuple | list)
    targets = list(out) if several else [out]
    written = [target for target in targets if target is not None]
    for target in written:
        if not isinstance(target, torch.Tensor) or target.device != device or target.is_neg():
            raise TypeError(
                f"{name}: out must be a plain tensor on {device}; got {type(target).__name__} on "
                f"{getattr(target, 'device', 'the host')}"
            )
    if is_recorded([*tensors, *written]) or internals.is_in_forward_mode():
        request.refuse_out("while autograd records")
    memory = arrays.memory_of(call, device)
    with memory.scope(), arrays.lent(call, tensors, targets) as own:
        views = [None if x is None else memory.array(x) for x in own]
        inputs, outs = views[: len(tensors)], views[len(tensors) :]
        made = memory.device.call(
            call.parsed.core, inputs, outs if several else outs[0], req, context
        )
        increment_version(written)
        if made is None:
            return []
        made = made if isinstance(made, tuple) else (made,)
        return [
            memory.tensor(x) if target is None else target
            for target, x in zip(targets + [None] * len(made), made, strict=False)
        ]


def _is_differentiated(tensors: list[Any]) -> bool:
    given = [x for x in tensors if x is not None]
    if internals.is_in_forward_mode() and any(unpack_dual(x).tangent is not None for x in given):
        return True
    return is_recorded(given) or (is_transformed() and is_recorded(list(map(unwrapped, given))))


def _has_dtensor(tensors: list[Any]) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and any([isinstance(x, module.DTensor) for x in tensors])


def entry(request: Request) -> Any:
    if (output := shortcut.record(request)) is not None:
        return output
    parsed = ParsedOp(request.node)
    asked = None if request.device is None else torch.empty(0, device=request.device).device
    tensors, device = _as_tensors(parsed, request.inputs, asked)
    if internals.is_autocast_enabled():
        tensors = _autocast(parsed, tensors)
    if parsed.signature.written and _is_differentiated(tensors):
        parsed.signature.refuse_recorded_writes(autograd.USE_NO_GRAD)

    def run(tensors: list[Any]) -> Sequence[Any]:
        return _call(parsed, tensors, request, device, asked)

    if _has_dtensor(tensors):
        from opbook._hosts.torch.dtensor import call_on_shards  # It is slow to import.

        request.refuse_out("on DTensors")
        call = host_call_for(request.node, False, tuple(x is not None for x in tensors))
        results = call_on_shards(call, tensors, request.key is not None, run)
        increment_version([tensors[i] for i in call.aux if call.present[i]])
        return as_returned(results)
    if parsed.signature.is_ufunc and request.out is None and all(x is not None for x in tensors):
        strides = [x.stride() for x in tensors]
        return call_in_memory_order(lambda views: run(views)[0], tensors, strides, torch.permute)
    return as_returned(run(tensors))


def _call(
    parsed: ParsedOp, tensors: list[Any], request: Request, device: Any, asked: Any
) -> Sequence[Any]:
    """Return the visible outputs."""
    node, _, out, req, train, _, key, state, _ = request
    is_pure = is_transformed() or is_traced(tensors)
    present = tuple([x is not None for x in tensors])
    if is_pure and onnx.is_exporting():
        call = host_call_for(node, bool(train), present)
        request.refuse_out("under torch.onnx.export")
        refuse_memory(call, state, "torch.onnx.export")
        return onnx.record(call, tensors, [_key(call, key) for _ in range(call.has_key)])
    train = _is_training(parsed.signature.name, tensors) if train is None else train
    call = host_call_for(node, train, present, not is_pure)
    is_stateful = state is not None and call.has_memory
    needs_replay = call.aux or call.signature.is_python or is_stateful
    replay = checkpoint.Replay(call, tensors, is_stateful) if needs_replay else None
    if is_pure:
        request.refuse_out("under torch.compile, torch.export or torch.func")
        refuse_memory(call, state, "torch.compile, torch.export or torch.func")
        results = _call_purely(
            call, tensors, key, None if any(present) else asked or torch.device("cpu")
        )
    else:
        is_random = parsed.signature.random and key is None
        context = _core.CallContext(call.train, int(_key(call, None)) if is_random else key, state)
        if out is None and req is None:
            results = autograd.apply(
                call, call.abstracted(tensors, arrays.abstract_of), context, asked
            )
        else:
            results = _call_into(call, tensors, request, context, device)
        if call.aux:
            increment_version([tensors[i] for i in call.aux if present[i]])
    if replay:
        replay.verify(results[: parsed.signature.num_visible])
    return results[: parsed.signature.num_visible]


# Where torch.compile meets a direct call, it ends its graph. It must not go on to compile our own
# Python, or a kernel's NumPy.
for _function in (dispatch, entry, shortcut.unwrap, arrays.tensor_of):
    internals.keep_from_dynamo(_function)
_core.set_shortcut(torch.Tensor, shortcut.unwrap, arrays.tensor_of)
