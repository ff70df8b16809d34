"""This module loads the op OpbookRun, of src/hosts/tensorflow.cc, and serves its kernel."""

import ctypes
import functools
import math
from typing import Any

import numpy as np
import tensorflow as tf

from opbook._base.abi import DTYPES, MAX_NDIM
from opbook._hosts.buffers import run_into
from opbook._hosts.handlers import compile_handler
from opbook._hosts.host_call import AbstractArray, HostCall
from opbook._hosts.names import call_named
from opbook._hosts.shapes import Sizes, result_shapes

_NUMPY_DTYPES = [np.dtype(name) for name in DTYPES]


class _Array(ctypes.Structure):
    """This is tensorflow.cc's Array."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("shape", ctypes.c_int64 * (MAX_NDIM + 1)),
    )

    def view(self) -> Any:
        shape, dtype = self.shape[: self.ndim], _NUMPY_DTYPES[self.dtype]
        size = math.prod(shape) * dtype.itemsize
        return np.ndarray(shape, dtype, (ctypes.c_char * size).from_address(self.data or 1))


class _ActualSizes(Sizes):
    """When the kernel runs, every size is a number, unless it depends on the data."""

    host = "TensorFlow"

    def unknown(self, op: str, output: str) -> Any:
        return None


def _abstract_of(array: Any) -> AbstractArray:
    return AbstractArray(array.shape, array.dtype)


@functools.lru_cache(1024)
def _results(call: HostCall, operands: tuple[AbstractArray | None, ...]) -> list[Any]:
    return result_shapes(call, operands, _ActualSizes())


def _compute(context: ctypes.c_void_p, call: HostCall, views: list[Any]) -> None:
    operands = call.unpack(views, _abstract_of)
    results = _results(call, tuple([None if x is None else _abstract_of(x) for x in operands]))
    numbers = iter(range(len(results)))

    def allocate(like: Any) -> Any:
        shape = tuple(like.shape)
        array = _Array(None, _NUMPY_DTYPES.index(like.dtype), len(shape), shape)
        if not _functions.opbook_tensorflow_allocate(context, next(numbers), ctypes.byref(array)):
            raise _Reported
        return array.view()

    if not any(x and None in x.shape for x in results):
        run_into(call, operands, [x and allocate(x) for x in results])
        return
    for result in call.run([x.copy() if isinstance(x, np.ndarray) else x for x in operands]):
        if result is not None:
            allocate(result)[...] = result


class _Reported(Exception):
    """TensorFlow has been told why the call failed."""


@ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p, ctypes.POINTER(_Array), ctypes.c_int)
def _run(address: int, text: bytes, inputs: Any, count: int) -> None:
    context = ctypes.c_void_p(address)
    try:
        _compute(context, call_named(text.decode()), [inputs[i].view() for i in range(count)])
    except _Reported:
        pass
    except BaseException as error:  # None can pass through TensorFlow's C++.
        message = f"{type(error).__name__}: {error}"
        _functions.opbook_tensorflow_fail(context, message.encode(errors="replace"))


_flags = ["-isystem", tf.sysconfig.get_include(), *tf.sysconfig.get_link_flags()]
_path = str(compile_handler("tensorflow", tf.__version__, _flags))
opbook_run = tf.load_op_library(_path).opbook_run
_functions = ctypes.CDLL(_path)
_functions.opbook_tensorflow_connect(_run)
