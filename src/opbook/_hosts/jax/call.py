"""This module takes a user's call on JAX's arrays."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from opbook._devices.arrays import numbers_as_arrays
from opbook._hosts.entry import as_pure_function, key_bits, pure_call_for, refuse_device
from opbook._hosts.jax import custom_call
from opbook._hosts.jax.ffi import Wide, abstract_of
from opbook._hosts.jax.primitive import apply
from opbook._op.op import Instance, Op
from opbook._op.parsed import ParsedOp, as_returned
from opbook._symbolic.hosts import Request


def _as_arrays(parsed: ParsedOp, values: list[Any]) -> list[Any]:
    for value, argument in zip(values, parsed.signature.inputs, strict=True):
        if not isinstance(value, jax.Array | np.ndarray | np.generic | int | float | None):
            raise TypeError(
                f"{parsed.signature.name}: {argument.name} must be a JAX array; got "
                f"{type(value).__name__}"
            )
    # A number that has passed through jit is a weakly typed array, and should adapt as well.
    weak = {i for i, x in enumerate(values) if getattr(x, "weak_type", False) and not x.shape}
    plain = [
        0 if i in weak else jnp.asarray(x) if isinstance(x, np.ndarray) else x
        for i, x in enumerate(values)
    ]
    is_alone = all(x is None or i in weak for i, x in enumerate(values))
    numbers = {} if is_alone else numbers_as_arrays(parsed, plain, lambda x: x.dtype)
    dtypes = {i: jax.dtypes.canonicalize_dtype(x.dtype) for i, x in numbers.items()}
    return [x if x is None else jnp.asarray(x, dtypes.get(i)) for i, x in enumerate(values)]


def _as_key(name: str, key: Any) -> Any:
    """Two words. An integer gives the numbers that it gives on NumPy's arrays."""
    if (bits := key_bits(key)) is not None:
        return bits.view(np.uint32)
    if isinstance(key, jax.Array) and (
        jnp.issubdtype(key.dtype, jax.dtypes.prng_key) or key.dtype == np.uint32
    ):
        return jax.random.bits(key, (2,), np.uint32)
    raise TypeError(
        f"{name}: is random, so it needs key=, from jax.random.key or an integer from 0 to 2**64 - "
        f"1; got {key!r:.100}"
    )


def _visible(name: str, value: Any) -> Any:
    """While JAX has 64-bit arrays turned off, integers are cut to 32 bits, as its own are."""
    if type(value) is not Wide:
        return value
    if value.dtype.kind == "f":
        raise TypeError(f"{name}: gives float64, which needs jax_enable_x64")
    return value.words[..., 0].astype(jax.dtypes.canonicalize_dtype(value.dtype))


def _call(request: Request) -> Any:
    refuse_device(request, "JAX")
    call, values, key = pure_call_for(request, "JAX"), request.inputs, request.key
    parsed, signature = call.parsed, call.signature
    arrays = _as_arrays(parsed, values)
    operands = call.abstracted(arrays, abstract_of)
    results = apply(call, operands + [_as_key(signature.name, key) for _ in range(call.has_key)])
    return as_returned([_visible(signature.name, x) for x in call.shown(results)])


def entry(request: Request) -> Any:
    signature = ParsedOp(request.node).signature
    if any(signature.aux) or signature.random:
        problem = "is random, and JAX's functions take a key"
        if any(signature.aux):
            what = "writes into an argument" if signature.written else "changes aux arrays"
            problem = f"{what}, and JAX's arrays cannot change"
        raise TypeError(f"{signature.name}: {problem}. Call opbook.to_jax(op)")
    return _call(request)


def as_function(op: Op | Instance) -> Callable[..., Any]:
    custom_call.handlers()  # An exported function may be all that this process runs.
    return as_pure_function(op, _call)
