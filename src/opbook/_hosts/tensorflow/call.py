"""This module takes a user's call on TensorFlow's tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from opbook._base.abi import DTYPES
from opbook._devices.arrays import is_scalar, numbers_as_arrays
from opbook._hosts.entry import as_pure_function, key_bits, pure_call_for, refuse_device
from opbook._hosts.tensorflow import graph
from opbook._op.op import Instance, Op
from opbook._op.parsed import ParsedOp, as_returned
from opbook._symbolic.hosts import Request


def _as_tensor(value: Any, what: str) -> Any:
    try:
        tensor = tf.convert_to_tensor(value)
    except (TypeError, ValueError):
        kind = type(value).__name__
        advice = ". Call the op inside a keras.layers.Layer" * (kind == "KerasTensor")
        raise TypeError(f"{what} must be a dense tensor; got {kind}{advice}") from None
    if tensor.dtype.name not in DTYPES:
        raise TypeError(f"{what} must have a dtype that opbook has; got {tensor.dtype.name}")
    if tensor.shape.rank is None:
        raise TypeError(f"{what} must have a known rank; got none. Use tf.ensure_shape")
    return tensor


def _as_tensors(parsed: ParsedOp, values: list[Any]) -> list[Any]:
    name = parsed.signature.name
    tensors = [
        x if x is None or is_scalar(x) else _as_tensor(x, f"{name}: {argument.name}")
        for x, argument in zip(values, parsed.signature.inputs, strict=True)
    ]
    numbers = numbers_as_arrays(parsed, tensors, graph.dtype_of)
    return [tf.constant(numbers[i]) if i in numbers else x for i, x in enumerate(tensors)]


def _as_key(name: str, key: Any) -> Any:
    if key is None:
        return tf.random.uniform((), tf.int64.min, tf.int64.max, tf.int64)
    if (bits := key_bits(key)) is not None:
        return tf.constant(bits.view(np.int64).reshape(()))
    if tf.is_tensor(key) and key.dtype == tf.int64 and key.shape == ():
        return tf.convert_to_tensor(key)
    raise TypeError(
        f"{name}: key must be an int64 scalar tensor, or an integer from 0 to 2**64 - 1; got "
        f"{key!r:.100}"
    )


def _call(request: Request) -> Any:
    refuse_device(request, "TensorFlow")
    call, values, key = pure_call_for(request, "TensorFlow"), request.inputs, request.key
    parsed, signature = call.parsed, call.signature
    operands = call.abstracted(_as_tensors(parsed, values), graph.abstract_of)
    keys = [_as_key(signature.name, key) for _ in range(call.has_key)]
    return as_returned(call.shown(graph.apply(call, operands + keys)))


def entry(request: Request) -> Any:
    signature = ParsedOp(request.node).signature
    if any(signature.aux):
        raise TypeError(
            f"{signature.name}: changes an array, and TensorFlow's tensors cannot change. Call "
            "opbook.to_tensorflow(op)"
        )
    return _call(request)


def as_function(op: Op | Instance) -> Callable[..., Any]:
    return as_pure_function(op, _call)
