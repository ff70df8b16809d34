"""The operators of a language model, called on PyTorch's tensors, beside their peers."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import torch
from common import CHAPTERS
from timing import Comparison, compare, once, peak_memory
from torch.nn import functional
from torch_peers import Step, against_quickest, training, verify

import opbook

Function = Callable[..., Any]
EAGER = "eager PyTorch"


def op(chapter: int, name: str) -> Any:
    return opbook.to_torch(opbook.build(CHAPTERS[chapter])[name])


def matmul() -> Iterator[Comparison]:
    a, b, dc = torch.randn(3, 1024, 1024)
    x, y, dz = a.numpy(), b.numpy(), dc.numpy()
    peers = {
        EAGER: training(torch.matmul, [a, b], dc),
        "OpenBLAS": lambda: [x @ y, dz @ y.T, x.T @ dz],
    }
    yield against_quickest("matmul, 1,024 cubed", training(op(8, "matmul"), [a, b], dc), peers, 1.0)


def attention_step(is_ours: bool, length: int) -> Step:
    torch.manual_seed(0)
    *inputs, dy = torch.randn(4, 1, 8, length, 64)
    if is_ours:
        return training(functools.partial(op(9, "attention"), causal=True), inputs, dy)
    fused = functools.partial(functional.scaled_dot_product_attention, is_causal=True)
    return training(fused, inputs, dy)


def fused_loss_step(is_ours: bool) -> Step:
    torch.manual_seed(0)
    inputs = [torch.randn(4096, 576), torch.randn(49152, 576) / 24]
    labels, fused = torch.randint(49152, [4096]), op(10, "linear_cross_entropy")

    def loss(x: Any, weight: Any) -> Any:
        return (
            fused(x, weight, labels) if is_ours else functional.cross_entropy(x @ weight.T, labels)
        )

    return training(loss, inputs, torch.tensor(0.5))


def memory(work: str, peer: str, ours: int, theirs: int, aim: float) -> Comparison:
    return Comparison(f"{work}, memory", peer, ours, theirs, ours / theirs, aim, "B")


def large_work() -> Iterator[Comparison]:
    ours, theirs = fused_loss_step(True), fused_loss_step(False)
    verify(ours, theirs)
    yield compare("linear_cross_entropy", EAGER, once(ours), once(theirs), 3, 1.2)
    mine, eager = (peak_memory(fused_loss_step, is_ours) for is_ours in (True, False))
    yield memory("linear_cross_entropy", EAGER, mine, eager, 0.25)
    long, short = (peak_memory(attention_step, True, length) for length in (8192, 2048))
    yield memory("attention, length 8,192", "four times that at 2,048", long, 4 * short, 1.0)


def by_scan(a: Any, b: Any) -> Any:
    def step(h: Any, pair: Any) -> tuple[Any, Any]:
        return (pair[0] * h + pair[1],) * 2

    steps = a.swapaxes(0, 1), b.swapaxes(0, 1)
    return jax.lax.scan(step, jax.numpy.zeros_like(b[:, 0]), steps)[1].swapaxes(0, 1)


def by_associative_scan(a: Any, b: Any) -> Any:
    return jax.lax.associative_scan(lambda p, q: (q[0] * p[0], q[0] * p[1] + q[1]), (a, b), axis=1)[
        1
    ]


def scan() -> Iterator[Comparison]:
    a, (b, dh) = torch.rand(4, 1024, 1024), torch.randn(2, 4, 1024, 1024)
    arrays = [jax.numpy.asarray(x.numpy()) for x in (a, b, dh)]

    def in_jax(f: Function) -> Step:
        def both(a: Any, b: Any, dh: Any) -> list[Any]:
            h, pullback = jax.vjp(f, a, b)
            return [h, *pullback(dh)]

        compiled = jax.jit(both)
        return lambda: jax.block_until_ready(compiled(*arrays))

    peers = {"lax.scan": in_jax(by_scan), "lax.associative_scan": in_jax(by_associative_scan)}
    yield against_quickest(
        "linear_scan, 4M", training(op(11, "linear_scan"), [a, b], dh), peers, 0.7
    )


def int4() -> Iterator[Comparison]:
    x, weight = torch.randn(1, 4096), op(12, "fake_quantize")(torch.randn(32768, 4096))
    linear, quantized = op(12, "int4_linear"), op(12, "quantize_int4")(weight)
    peers: dict[str, Step] = {"float32 PyTorch": lambda: [functional.linear(x, weight)]}
    yield against_quickest("int4_linear, 128M weights", lambda: [linear(x, *quantized)], peers, 0.4)


def run() -> Iterator[Comparison]:
    yield from matmul()
    ours, fused = attention_step(True, 1024), attention_step(False, 1024)
    yield against_quickest("attention, length 1,024", ours, {"PyTorch's fused": fused}, 1.0)
    yield from scan()
    yield from int4()
    if torch.get_num_threads() > 1:
        yield from large_work()
