"""The memory-bound ops on PyTorch's tensors, beside eager PyTorch, torch.compile and jax.jit."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from calls import EXPRESSION, PARAMS
from common import CHAPTERS, SIZES, Work, normal, work_for
from timing import Comparison, compare, timer
from torch.nn import functional
from torch_peers import Step, layer_norm, rms_norm, rope, training

import opbook

IN_TORCH: dict[str, Callable[..., Any]] = {
    "swiglu": lambda gate, up: functional.silu(gate) * up,
    "softmax": lambda x: torch.softmax(x, -1),
    "dropout": lambda x: functional.dropout(x, 0.5),
    "batch_norm": lambda x, gamma, beta, *moving: functional.batch_norm(
        x, *moving, gamma, beta, True
    ),
    "rms_norm": rms_norm,
    "layer_norm": layer_norm,
    "rope": rope,
    "cross_entropy": functional.cross_entropy,
}


def _batch_norm(key: Any, x: Any, gamma: Any, beta: Any, *moving: Any) -> Any:
    batch = mean, var = x.mean((0, 2, 3), keepdims=True), x.var((0, 2, 3), keepdims=True)
    y = (x - mean) * (jax.lax.rsqrt(var + 1e-5) * gamma[:, None, None]) + beta[:, None, None]
    return y, [0.9 * old + 0.1 * new.ravel() for old, new in zip(moving, batch, strict=True)]


def _normalize(x: Any) -> Any:
    return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5)


def _rope(key: Any, x: Any, cos: Any, sin: Any) -> Any:
    low, high = jnp.split(x, 2, -1)
    return x * cos[:, None] + jnp.concatenate([-high, low], -1) * sin[:, None], ()


def _cross_entropy(key: Any, logits: Any, labels: Any) -> Any:
    picked = jnp.take_along_axis(logits, labels[:, None], -1)[:, 0]
    return (jax.nn.logsumexp(logits, -1) - picked).mean(), ()


IN_JAX: dict[str, Callable[..., Any]] = {
    "swiglu": lambda key, gate, up: (jax.nn.silu(gate) * up, ()),
    "softmax": lambda key, x: (jax.nn.softmax(x), ()),
    "dropout": lambda key, x: (jnp.where(jax.random.bernoulli(key, 0.5, x.shape), 2 * x, 0), ()),
    "batch_norm": _batch_norm,
    "rms_norm": lambda key, x, weight: (_normalize(x) * weight, ()),
    "layer_norm": lambda key, x, w, b: (_normalize(x - x.mean(-1, keepdims=True)) * w + b, ()),
    "rope": _rope,
    "cross_entropy": _cross_entropy,
}


def torch_step(f: Callable[..., Any], work: Work, dy: Any) -> Step:
    inputs, others = ([torch.tensor(x) for x in group] for group in (work.inputs, work.others))
    return training(f, inputs, torch.tensor(dy), others)


def jax_step(name: str, work: Work, dy: Any) -> Step:
    """One compiled function, in which XLA may fuse forward with backward."""

    @jax.jit
    def both(key: Any, inputs: Any, others: Any, dy: Any) -> Any:
        y, pullback, aux = jax.vjp(
            lambda *xs: IN_JAX[name](key, *xs, *others), *inputs, has_aux=True
        )
        return [y, *pullback(dy)], aux

    arguments = jax.random.key(0), *jax.device_put((work.inputs, work.others, dy))
    return lambda: list(jax.block_until_ready(both(*arguments))[0])


def verify(name: str, work: Work, dy: Any, step: Step, reference: Step) -> None:
    got = [np.asarray(array) for array in step()]
    if name == "dropout":  # Each side has a mask of its own.
        kept = 2.0 * ((got[0] != 0) | (got[1] != 0))
        assert abs(kept.mean() - 1) < 0.03
        expected = [work.inputs[0] * kept, dy * kept]
    else:
        expected = [np.asarray(array) for array in reference()]
    for a, b in zip(got, expected, strict=True):
        assert a.shape == b.shape and np.abs(a - b).max() <= 1e-3 * np.abs(b).max(), name


def memory_limit() -> Comparison:
    x = normal(2**24)
    names = {"op": opbook.build(CHAPTERS[1]).quadratic, "np": np, "x": x, "y": np.ones_like(x)}
    ours = f"op(x, {PARAMS}, out=y)"
    np.testing.assert_allclose(eval(ours, names), eval(EXPRESSION, names), 1e-5, 1e-5)
    return compare(
        "quadratic with out=, 16M",
        "np.copyto",
        timer(ours, **names),
        timer("np.copyto(y, x)", **names),
        15,
        1.1,
    )


def run() -> Iterator[Comparison]:
    yield memory_limit()
    for name in IN_TORCH:
        for label, size in SIZES.items():
            torch.compiler.reset()
            work = work_for(name, size)
            dy = normal(*work.output_shape, seed=9)
            op = functools.partial(opbook.build(CHAPTERS[work.chapter])[name], **work.params)
            ours, eager = (torch_step(f, work, dy) for f in (op, IN_TORCH[name]))
            compiled = {
                "torch.compile": torch_step(torch.compile(IN_TORCH[name], dynamic=False), work, dy),
                "jax.jit": jax_step(name, work, dy),
            }
            for step in (ours, eager, *compiled.values()):
                verify(name, work, dy, step, eager)
            against = functools.partial(
                compare, f"{name}, {label}", ours=timer("f()", f=ours), rounds=7
            )
            yield against("eager PyTorch", theirs=timer("f()", f=eager), target=0.7)
            rows = [against(peer, theirs=timer("f()", f=step)) for peer, step in compiled.items()]
            yield dataclasses.replace(max(rows, key=lambda row: row.ratio), target=0.9)
            if name in (
                "softmax",
                "layer_norm",
            ):  # PyTorch fuses these too.
                x, g = torch.tensor(work.inputs[0]), torch.tensor(dy)
                yield against("moving the bytes", theirs=timer("x * 2, x * g", x=x, g=g))
