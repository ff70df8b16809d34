"""A user's call on JAX's arrays."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from opbook import _core
from opbook._form import Form
from opbook._hosts.find import as_pure_function, numbers_as_arrays, refuse_out
from opbook._hosts.jax.autodiff import apply
from opbook._hosts.jax.ffi import Wide, ghost_of
from opbook._hosts.site import refuse_memory, site_for
from opbook._op import Instance, Op


def _as_arrays(form: Form, values: list[Any]) -> list[Any]:
    for value, argument in zip(values, form.facts.inputs, strict=True):
        if not isinstance(value, jax.Array | np.ndarray | np.generic | int | float | None):
            raise TypeError(
                f"{form.facts.name}: {argument.name} must be a JAX array; got "
                f"{type(value).__name__}"
            )
    # A number that has passed through jit is a weakly typed array, and should adapt as well.
    weak = {i for i, x in enumerate(values) if getattr(x, "weak_type", False) and not x.shape}
    plain = [
        0 if i in weak else jnp.asarray(x) if isinstance(x, np.ndarray) else x
        for i, x in enumerate(values)
    ]
    is_alone = all(x is None or i in weak for i, x in enumerate(values))
    numbers = {} if is_alone else numbers_as_arrays(form, plain, lambda x: x.dtype)
    return [
        x
        if x is None
        else jnp.asarray(
            x, jax.dtypes.canonicalize_dtype(numbers[i].dtype) if i in numbers else None
        )
        for i, x in enumerate(values)
    ]


def _as_key(name: str, key: Any) -> Any:
    """Two words. An integer gives the numbers that it gives on NumPy's arrays."""
    if isinstance(key, int | np.integer) and 0 <= key < 2**64:
        return np.array([key], np.uint64).view(np.uint32)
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
    refuse_out(facts.name, out, req, "in JAX")
    if device is not None:
        raise TypeError(f"{facts.name}: device cannot be given in JAX; got {device!r}")
    arrays = _as_arrays(form, values)
    site = site_for(node, bool(train), tuple(x is not None for x in arrays))
    refuse_memory(site, state, "JAX")
    operands = [
        ghost_of(x) if is_ghost else x for x, is_ghost in zip(arrays, site.ghosts, strict=False)
    ]
    results = apply(site, operands + [_as_key(facts.name, key) for _ in range(site.has_key)])
    shown = [
        _visible(facts.name, x)
        for x in (*results[: facts.num_visible], *results[len(site.gives) :])
    ]
    return shown[0] if len(shown) == 1 else tuple(shown)


def call_directly(
    node: _core.Node,
    values: list[Any],
    out: Any,
    req: Any,
    train: bool | None,
    key: int | None,
    state: _core.State | None,
    device: object,
) -> Any:
    facts = Form(node).facts
    if any(facts.aux) or facts.signature.random:
        problem = (
            "changes aux arrays, and JAX's arrays cannot change"
            if any(facts.aux)
            else "is random, and JAX's functions take a key"
        )
        raise TypeError(f"{facts.name}: {problem}. Call opbook.to_jax(op)")
    return _call(node, values, out, req, train, key, state, device)


def as_function(op: Op | Instance) -> Callable[..., Any]:
    return as_pure_function(op, _call)
