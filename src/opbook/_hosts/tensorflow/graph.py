"""This module makes a host call a node of TensorFlow's, and gives that node its gradient."""

import contextlib
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
import tensorflow as tf

from opbook._base.types import Spec
from opbook._hosts.host_call import AbstractArray, HostCall, is_concrete, pack
from opbook._hosts.names import call_named, text_of
from opbook._hosts.pullback import pullback, residuals
from opbook._hosts.tensorflow.kernel import opbook_run
from opbook._op.parsed import ParsedOp

_EXAMPLE_SIZE = 24


def dtype_of(tensor: Any) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(tensor.dtype.as_numpy_dtype)
    return dtype


def abstract_of(tensor: Any) -> AbstractArray:
    """A size that is not static is a scalar tensor."""
    sizes = [tf.shape(tensor, tf.int64)[i] if n is None else n for i, n in enumerate(tensor.shape)]
    return AbstractArray(tuple(sizes), dtype_of(tensor))


def _spec_of(value: Any) -> Spec | None:
    if value is None:
        return None
    dtype = dtype_of(value) if is_concrete(value) else value.dtype
    return Spec(tuple(size if type(size) is int else -1 for size in value.shape), dtype)


def _static_outputs(parsed: ParsedOp, inputs: list[Spec | None]) -> list[Spec | None]:
    """A Python op may infer only from whole shapes. An example then shows the outputs' ranks."""
    known = parsed.infer(inputs)
    outputs = known[len(inputs) :]
    if all(x is None or x.shape is not None for x in outputs):
        return outputs
    example = [
        x and Spec(tuple(_EXAMPLE_SIZE if n < 0 else n for n in x.shape or ()), x.dtype)
        for x in known[: len(inputs)]
    ]
    with contextlib.suppress(ValueError):
        outputs = parsed.infer(example)[len(inputs) :]
    return [x and Spec(x.shape and (-1,) * len(x.shape), x.dtype) for x in outputs]


def _static_results(call: HostCall, operands: Sequence[Any]) -> list[Any]:
    """Return what is known of each result that the call gives."""
    inputs = [_spec_of(x) for x in operands[: len(call.present)]]
    outputs = call.outputs_if_backward(inputs) or _static_outputs(call.parsed, inputs)
    for spec, output in zip(outputs, call.signature.outputs, strict=True):
        if spec and (spec.shape is None or spec.dtype is None):
            raise NotImplementedError(
                f"{call.signature.name}: TensorFlow must know the rank and dtype of {output.name} "
                "beforehand, and the op could not infer them. Give the inputs' fixed sizes, in "
                "input_signature or with tf.ensure_shape"
            )
    every = [*outputs, *(inputs[i] for i in call.new_aux)]
    return [spec for spec, is_given in zip(every, call.has_result, strict=True) if is_given]


def apply(call: HostCall, operands: Sequence[Any]) -> list[Any]:
    specs = _static_results(call, operands)
    tensors = pack(operands, lambda x, shape: tf.zeros(shape, x.dtype))
    results = opbook_run(tensors, text_of(call), [tf.as_dtype(spec.dtype) for spec in specs])
    for result, spec in zip(results, specs, strict=True):
        result.set_shape([None if size < 0 else size for size in spec.shape])
    return call.spread(results)


class _GradientSteps:
    """This builder replays a gradient recipe on tensors."""

    abstract = staticmethod(abstract_of)
    detach = staticmethod(tf.stop_gradient)
    natives: Mapping[str, Any] = MappingProxyType({})

    def apply(self, call: HostCall, operands: list[Any]) -> Sequence[Any]:
        return apply(call.whole, operands)

    def scale(self, grad: Any, by_mean_of: list[Any]) -> Any:
        flat = [tf.cast(tf.reshape(dy, [-1]), grad.dtype) for dy in by_mean_of]
        return grad * tf.reduce_mean(tf.concat(flat, 0))


def _is_zeros(grad: Any) -> bool:
    if tf.executing_eagerly():
        return not grad.numpy().any()
    if grad.op.type == "ZerosLike":
        return True
    value = tf.get_static_value(grad.op.inputs[1] if grad.op.type == "Fill" else grad)
    return value is not None and not np.any(value)


def _seeds(call: HostCall, grads: Sequence[Any]) -> list[Any]:
    """TensorFlow fills in zeros for the gradient of a result that nothing uses.

    Only a gradient's own steps use a hidden output. If those are a backward kernel, which refuses
    to be differentiated, what comes for that output can only be such zeros.
    """
    seeds = [
        tf.convert_to_tensor(dy) if dy is not None and dy.dtype.is_floating else None
        for dy in call.spread(grads)
    ]
    attributes = {name for name, _, _ in call.signature.op.attributes}
    for i in range(call.signature.num_visible, len(call.gives)):
        if seeds[i] is not None and ("FGradient" not in attributes or _is_zeros(seeds[i])):
            seeds[i] = None
    return seeds


@tf.RegisterGradient("OpbookRun")
def _gradient(node: Any, *grads: Any) -> list[Any]:
    call, builder = call_named(tf.compat.as_text(node.get_attr("call"))), _GradientSteps()
    call.signature.refuse_recorded_writes("Pass its inputs through tf.stop_gradient")
    operands = call.unpack(node.inputs, abstract_of)
    given = [i for i, x in enumerate(operands) if x is not None]
    # A tape says which gradients it does not need. In a graph, those that go unused are removed.
    is_on_tape = not isinstance(node, tf.Operation)
    unwanted = [given[i] for i in (is_on_tape and node.skip_input_indices) or ()] + call.aux
    unwanted += range(len(call.present), len(operands)) if not call.has_memory else []
    wanted = tuple(
        is_concrete(x) and x.dtype.is_floating and i not in unwanted for i, x in enumerate(operands)
    )
    if is_on_tape:
        call.signature.refuse_missing_gradients(wanted, "Pass it through tf.stop_gradient")
    kept = residuals(call, operands, call.spread(node.outputs), wanted, builder)
    found = pullback(call, kept, _seeds(call, grads), wanted, builder)
    return [found[i] for i in given]
