"""This module differentiates a host call under autograd and torch.func."""

import functools
from collections.abc import Sequence
from types import MappingProxyType
from typing import Any

import torch
from torch.autograd.forward_ad import unpack_dual

from opbook import _core
from opbook._hosts.host_call import HostCall
from opbook._hosts.pullback import plan_on_arrays, pullback, pushforward, residuals
from opbook._hosts.torch import arrays, batching, internals, library
from opbook._hosts.torch.arrays import PLAIN
from opbook._hosts.torch.internals import is_transformed

_TENSOR = object()  # It marks the place of a saved tensor.
USE_NO_GRAD = "Call it under torch.no_grad(), or detach them"


def is_traced(operands: Sequence[Any]) -> bool:
    """True if something must see the call as an operator, or the tensors have no memory."""
    if internals.count_dispatch_modes() or internals.is_jit_tracing():
        return True
    return any(x.is_meta if type(x) in PLAIN else isinstance(x, torch.Tensor) for x in operands)


def is_recorded(operands: Sequence[Any]) -> bool:
    return torch.is_grad_enabled() and any([getattr(x, "requires_grad", False) for x in operands])


def compute(
    call: HostCall, operands: Sequence[Any], context: _core.CallContext | None, device: Any
) -> list[Any]:
    if call.is_carried or not is_traced(operands):
        return arrays.run(call, operands, context, device)
    with internals.below_autograd():
        return library.run(call, operands, device)


def apply(
    call: HostCall,
    operands: Sequence[Any],
    context: _core.CallContext | None = None,
    device: Any = None,
) -> Sequence[Any]:
    results: Sequence[Any]
    if is_transformed():
        if torch.compiler.is_exporting():  # PyTorch would fail an assertion of its own.
            raise NotImplementedError(
                f"{call.signature.name}: torch.export cannot record an op inside vmap or another "
                "transform of torch.func. Call it on the whole batch, or use torch.compile"
            )
        with internals.in_forward_mode_if_under_jvp():
            results = _Transformable.apply(call.whole, context, device, *operands)
    elif internals.is_jit_tracing():  # It can save an operator, but not a Python Function.
        results = library.run(call.whole, operands, device)
    elif is_recorded(operands) or internals.is_in_forward_mode():
        results = _record(call.whole, context, device, *operands)
    else:
        results = compute(call, operands, context, device)
    return results


class _GradientSteps:
    """This builder replays a gradient recipe on tensors."""

    abstract = staticmethod(arrays.abstract_of)
    natives = MappingProxyType(
        {
            "sum_like": lambda x, like: x.sum_to_size(like.shape),
            "_cast_like": lambda x, like: x.to(arrays.TORCH_DTYPES[like.dtype]),
        }
    )

    def __init__(self, context: _core.CallContext | None) -> None:
        self._context = context

    def apply(self, call: HostCall, operands: list[Any]) -> Sequence[Any]:
        context = self._context and call.parsed.step_context(self._context)
        return batching.with_batched_grads(
            call, operands, functools.partial(apply, context=context)
        )

    def detach(self, value: Any) -> Any:
        return value.detach()

    def scale(self, grad: Any, by_mean_of: list[Any]) -> Any:
        wide = torch.promote_types(grad.dtype, torch.float32)
        total = sum(dy.sum(dtype=wide) for dy in by_mean_of)
        return (grad * (total / torch.sym_max(sum(dy.numel() for dy in by_mean_of), 1))).to(
            grad.dtype
        )


_BUILDER = _GradientSteps(None)


def _forward(
    call: HostCall, context: _core.CallContext | None, device: Any, operands: Sequence[Any]
) -> tuple[Any, ...]:
    results = compute(call, operands[: len(call.is_abstract)], context, device)
    # Backward may depend on the inputs through the op's state. It is given this empty output, so
    # that autograd knows, and a second gradient is refused and not taken for zero.
    has_link = call.is_carried and call.has_memory and call.origin is call
    return (*results, torch.empty(0)) if has_link else tuple(results)


def _keep(
    ctx: Any,
    call: HostCall,
    context: _core.CallContext | None,
    operands: Sequence[Any],
    results: Sequence[Any],
) -> None:
    ctx.set_materialize_grads(False)
    count = len(call.gives) + len(call.new_aux)
    kept = [
        *residuals(call, operands, results, ctx.needs_input_grad[3:], _BUILDER),
        *results[count:],
    ]
    # A live aux array may change again before backward, which is no fault.
    live = call.aux if call.is_carried else ()
    ctx.saved = [i for i, x in enumerate(kept) if isinstance(x, torch.Tensor) and i not in live]
    ctx.save_for_backward(*[kept[i] for i in ctx.saved])
    for i in ctx.saved:
        kept[i] = None
    ctx.call = call, context, kept
    if internals.is_in_forward_mode():
        _keep_for_jvp(ctx, call, operands, results)
    if call.new_aux:
        ctx.mark_non_differentiable(*(x for x in results[len(call.gives) :] if x is not None))


def _keep_for_jvp(
    ctx: Any, call: HostCall, operands: Sequence[Any], results: Sequence[Any]
) -> None:
    """PyTorch lets go of these as soon as jvp has run, so they may as well be all the values."""
    every = range(len(call.present) + len(call.gives))
    values = residuals(call, operands, results, ctx.needs_input_grad[3:], _BUILDER, every)
    ctx.for_jvp = [_TENSOR if isinstance(x, torch.Tensor) else x for x in values], len(results)
    ctx.save_for_forward(*[x for x in values if isinstance(x, torch.Tensor)])


def _pull_back(ctx: Any, saved: Sequence[Any], grads: Sequence[Any]) -> tuple[Any, ...]:
    call, context, kept = ctx.call
    kept = kept.copy()
    for i, tensor in zip(ctx.saved, saved, strict=True):
        kept[i] = tensor
    found = pullback(call, kept, grads, ctx.needs_input_grad[3:], _GradientSteps(context))
    return None, None, None, *found


class _Differentiable(torch.autograd.Function):
    """Every style of autograd function shares these derivatives."""

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        return _pull_back(ctx, ctx.saved_tensors, grads)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> tuple[Any, ...]:
        call, context, _ = ctx.call
        places, count = ctx.for_jvp
        # PyTorch turns forward mode off in here, and so would give zeros for a second derivative.
        with internals.forward_grad_enabled(True):
            saved = (unpack_dual(x).primal for x in ctx.saved_tensors)
            kept = [next(saved) if x is _TENSOR else x for x in places]
            outputs = kept[len(call.present) :][: len(call.gives)]
            wanted = tuple(y is not None and y.is_floating_point() for y in outputs)
            found = pushforward(call, kept, tangents[3:], wanted, _GradientSteps(context))
        for i, (tangent, y) in enumerate(zip(found, outputs, strict=True)):
            found[i] = torch.zeros_like(y) if wanted[i] and tangent is None else tangent
        return (*found, *[None] * (count - len(found)))


class _Eager(_Differentiable):
    """This function has the older style, which torch.func refuses but is several times quicker."""

    @staticmethod
    def forward(
        ctx: Any, call: HostCall, context: _core.CallContext | None, device: Any, *operands: Any
    ) -> tuple[Any, ...]:
        results = _forward(call, context, device, operands)
        _keep(ctx, call, context, operands, results)
        return results


# Function.apply would first look for transforms, which has been done.
_record = super(torch.autograd.Function, _Eager).apply


class _OnViews(_Differentiable):
    """This function is for a plain call. Where it can, backward too works on NumPy's views."""

    @staticmethod
    def forward(
        ctx: Any, call: HostCall, context: _core.CallContext, views: list[Any], *tensors: Any
    ) -> tuple[Any, ...]:
        made = _core.invoke(call.parsed.core, views, None, None, context, None)
        results = tuple(map(arrays.tensor_of, made))
        _keep(ctx, call, context, tensors, results)
        return results

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        call, context, kept = ctx.call
        saved, wanted = ctx.saved_tensors, ctx.needs_input_grad[3:]
        is_usual = not torch.is_grad_enabled() and all([dy is None for dy in grads[1:]])
        views = arrays.plain_views([*saved, grads[0]]) if is_usual else None
        if views is None or not (plan := plan_on_arrays(call, wanted)):
            return _pull_back(ctx, saved, grads)
        values = [(x.shape, x.dtype) if x else None for x in kept]
        for i, view in zip(ctx.saved, views, strict=False):
            values[i] = view
        found = plan([*values, views[-1], *grads[1:]], context)
        return None, None, None, *[None if x is None else arrays.tensor_of(x) for x in found]


record_views = super(torch.autograd.Function, _OnViews).apply


class _Transformable(_Differentiable):
    """This function has the style that torch.func's transforms need."""

    @staticmethod
    def forward(*arguments: Any) -> tuple[Any, ...]:
        call, context, device, *operands = arguments
        return _forward(call, context, device, operands)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Any]) -> None:
        call, context, _, *operands = inputs
        if any(isinstance(x, torch.Tensor) and internals.is_wrapped(x) for x in operands):
            # torch.func would turn a gradient of None into zeros.
            call.signature.refuse_missing_gradients(ctx.needs_input_grad[3:], "Detach it")
        _keep(ctx, call, context, operands, output)

    @staticmethod
    def vmap(
        info: Any,
        in_dims: Sequence[Any],
        call: HostCall,
        context: _core.CallContext | None,
        device: Any,
        *operands: Any,
    ) -> Any:
        each = functools.partial(apply, context=context, device=device)
        return batching.mapped(call, operands, in_dims[3:], info.batch_size, each)


def _operator(text: str, tensors: Sequence[Any]) -> list[Any]:
    """So that an exported program, which calls the operator itself, can be trained too."""
    call = library.call_for(text)
    operands, device = library.unpack(call, tensors)
    return library.filled(apply(call, operands, None, device))


def _writing_operator(name: str, text: str, tensors: Sequence[Any], changed: Sequence[Any]) -> None:
    """A tracer never runs the kernel, so autograd must hear of the write here."""
    if is_recorded([*tensors, *changed]):
        library.call_for(text).signature.refuse_recorded_writes(USE_NO_GRAD)
    torch.autograd.graph.increment_version(changed)
    with internals.below_autograd():
        getattr(torch.ops.opbook, name).default(text, tensors, changed)


for _name in library.OPERATORS:
    library.LIBRARY.impl(_name, _operator, "Autograd")
    _name = _name.replace("run", "write")
    library.LIBRARY.impl(_name, functools.partial(_writing_operator, _name), "Autograd")
