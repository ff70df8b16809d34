"""This module serves XLA's custom calls, each of which names its host call and buffers by text."""

import contextlib
import ctypes
import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jaxlib

from opbook import _core
from opbook._base.errors import BuildError
from opbook._hosts.buffers import run_into
from opbook._hosts.handlers import compile_handler
from opbook._hosts.host_call import AbstractArray, HostCall
from opbook._hosts.jax.gpu import Buffer, XlaGpu, run_on_gpu
from opbook._hosts.jax.reentry import on_a_spare_device
from opbook._hosts.names import call_named, text_of

TARGET = "opbook_run"
_FORMAT = 1


@functools.cache
def handlers() -> ctypes.CDLL | None:
    """Compile the handlers and register them with XLA. The result is None with no compiler."""
    try:
        path = compile_handler("xla", jaxlib.__version__, ["-isystem", jax.ffi.include_dir()])
        library = ctypes.CDLL(str(path))
    except (BuildError, OSError):
        return None
    library.opbook_xla_connect(ctypes.c_void_p(_core.connect_xla(_add_call)))
    for platform, handler in [("cpu", library.opbook_xla_cpu), ("CUDA", library.opbook_xla_cuda)]:
        jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(handler), platform=platform)
    return library


def attribute_for(call: HostCall, disguises: list[str | None]) -> str:
    """Return the text that names a custom call, in this process or in another.

    ``disguises`` has an item for each buffer. For one that has an extra last axis, being abstract
    or wide, it is the name of the real dtype.
    """
    text = json.dumps({"call": text_of(call), "disguises": disguises, "format": _FORMAT})
    _add_call(text)  # Now, so that a native op's call on the CPU never waits for the GIL.
    return text


def places(is_there: Sequence[bool], start: int = 0) -> list[int]:
    """Give each item the number of its buffer, or -1 if it has none."""
    numbers = iter(range(start, start + len(is_there)))
    return [next(numbers) if there else -1 for there in is_there]


def spread(numbers: list[int], buffers: Sequence[Any]) -> list[Any]:
    return [None if number < 0 else buffers[number] for number in numbers]


def _abstract(buffer: Any) -> AbstractArray:
    """On the CPU, the runtime gives a buffer that has no memory as its shape and dtype."""
    return AbstractArray(*(buffer if type(buffer) is tuple else (buffer.shape, buffer.dtype)))


def _add_call(text: str) -> None:
    """Tell the runtime which buffer is what."""
    told = json.loads(text)
    if told.get("format") != _FORMAT:
        raise ValueError(
            f"opbook: an exported call must have format {_FORMAT}; got {told.get('format')!r}"
        )
    call = call_named(told["call"])
    sources = places([kind is not None for kind in call.is_abstract])
    targets = places(call.has_result, max(sources, default=-1) + 1)

    def operands(buffers: list[Any]) -> list[Any]:
        return call.abstracted(spread(sources, buffers), _abstract)

    def scope() -> contextlib.AbstractContextManager[None]:
        return on_a_spare_device() if call.runs_python else contextlib.nullcontext()

    def on_cpu(buffers: list[Any]) -> None:
        with scope():
            run_into(call, operands(buffers), spread(targets, buffers))

    def on_gpu(
        described: list[Any], ordinal: int, stream: int, allocate: Callable[..., int]
    ) -> None:
        gpu = XlaGpu(ordinal, stream, allocate)
        buffers = [Buffer(address, shape, dtype, gpu) for address, (shape, dtype) in described]
        with scope():
            run_on_gpu(call, operands(buffers), spread(targets, buffers), gpu)

    needs_python = call.signature.is_python or call.reruns or (call.is_frozen and bool(call.aux))
    count = len(call.gives)
    key = sources[-1] if call.has_key else -1
    numbers = sources[: len(call.present)], targets[:count], targets[count:], key
    functions = on_cpu if needs_python else None, on_gpu
    _core.add_xla_call(text, call.parsed.core, call.train, *numbers, told["disguises"], *functions)
