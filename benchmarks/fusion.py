"""A chain of eight elementwise ops, fused by chapter 06's partitioner and by the frameworks."""

import importlib
import sys
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import torch
from common import CHAPTERS
from timing import Comparison, compare, timer

import opbook


def chain(x: Any, library: Any, sigmoid: Any) -> Any:
    return library.sqrt(abs(sigmoid(1.702 * x) * x) + 1) * 0.5 - 1


def run() -> Iterator[Comparison]:
    sys.path.append(str(CHAPTERS[6]))
    importlib.import_module("fuser")
    x = np.random.default_rng(0).standard_normal(2**24, np.float32)
    graph = chain(opbook.Variable("x", x.shape, x.dtype), opbook.ops, opbook.ops.sigmoid)
    assert len(opbook.Graph(graph).nodes) == 8
    fused, unfused = (symbol.bind({"x": x}).forward for symbol in (graph.partition("fuser"), graph))
    compiled, tensor = torch.compile(lambda x: chain(x, torch, torch.sigmoid)), torch.from_numpy(x)
    jitted, array = jax.jit(lambda x: chain(x, jax.numpy, jax.nn.sigmoid)), jax.numpy.asarray(x)
    expected = chain(x, np, lambda x: 1 / (1 + np.exp(-x)))
    for name, peer, target in [
        ("the same graph, unfused", unfused, 1 / 3),
        ("torch.compile", lambda: compiled(tensor), None),
        ("jax.jit", lambda: jitted(array).block_until_ready(), None),
    ]:
        for f in (fused, peer):
            np.testing.assert_allclose(f(), expected, 1e-5, 1e-5)
        ours, theirs = timer("f()", f=fused), timer("f()", f=peer)
        yield compare("eight fused ops, 16M", name, ours, theirs, 11, target)
