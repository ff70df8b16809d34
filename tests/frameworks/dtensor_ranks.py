"""Two ranks run ops on DTensors, and compare with whole tensors."""

import itertools
import sys

import torch
import torch.distributed as dist
from helpers import NATIVE, STRICT, howto, python_scale, raises, simple_op
from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.debug import CommDebugMode

import opbook


def compare(mesh, op, tensors, placements):
    """Returns the result's placement, and how many collectives forward needed."""
    whole = [x.clone().requires_grad_() for x in tensors]
    shards = [
        distribute_tensor(x, mesh, [p]).requires_grad_()
        for x, p in zip(tensors, placements, strict=True)
    ]
    with CommDebugMode() as log:
        y = op(*shards)
    expected = op(*whole)
    torch.testing.assert_close(y.full_tensor(), expected)
    y.full_tensor().sin().sum().backward()
    expected.sin().sum().backward()
    for shard, x in zip(shards, whole, strict=True):
        torch.testing.assert_close(
            shard.grad if shard.grad is None else shard.grad.full_tensor(), x.grad
        )
    return y.placements[0], log.get_total_counts(), shards


def main(rank, store):
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    mesh, declared = (
        init_device_mesh("cpu", (2,)),
        opbook.build(NATIVE / "declared.cc", flags=STRICT),
    )
    torch.manual_seed(0)
    random = lambda *shape: torch.randn(shape, dtype=torch.float64)
    x, weight, table = random(3, 5, 4), random(4), random(5, 2)  # Odd sizes make uneven shards.
    cases = [
        (declared.scale, [x, weight]),
        (python_scale()[0], [x, weight]),
        (howto("rope"), [x, table, table]),
        (declared.blend, [x, weight, random(5, 1)]),
        (opbook.ops.matmul, [x, weight]),
    ]
    for op, tensors in cases:
        for first, rest in itertools.product(
            [Replicate(), *map(Shard, range(3))], [Replicate(), Shard(0)]
        ):
            compare(mesh, op, tensors, [first, *[rest] * (len(tensors) - 1)])

    placement, count, shards = compare(mesh, declared.scale, [x, weight], [Shard(1), Replicate()])
    assert (placement, count, shards[1].grad.placements) == (Shard(1), 0, (Partial(),))
    assert compare(mesh, declared.scale, [x, weight], [Shard(2), Replicate()])[:2] == (
        Replicate(),
        1,
    )
    assert compare(mesh, howto("rope"), [x, table, table], [Shard(1), Replicate(), Replicate()])[
        :2
    ] == (Shard(1), 0)
    assert compare(mesh, opbook.ops.tanh, [x[:1]], [Shard(0)])[:2] == (Shard(0), 0)
    compiled = torch.compile(opbook.to_torch(declared.scale), backend="aot_eager", fullgraph=True)
    rows = distribute_tensor(x[:2], mesh, [Shard(0)])
    shared = distribute_tensor(weight, mesh, [Replicate()]).requires_grad_()
    compiled(rows, shared).sum().backward()
    torch.testing.assert_close(shared.grad.full_tensor(), x[:2].sum((0, 1)))

    append, start = howto("cache_append"), torch.tensor(1).int()
    cache, tokens = (
        distribute_tensor(0 * x, mesh, [Shard(0)]),
        distribute_tensor(x[:, :2], mesh, [Shard(1)]),
    )
    append(cache, tokens, start)
    assert cache.full_tensor()[:, 1:3].equal(x[:, :2])
    with raises(NotImplementedError, "cache is changed in place", "local_map"):
        append(distribute_tensor(x, mesh, [Shard(1)]), tokens, start)
    with raises(TypeError, "scale: weight must be a DTensor", "local_map"):
        declared.scale(rows, weight)
    with raises(NotImplementedError, "is random", "key="):
        simple_op(abs, resources=["random"])(rows)
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(main, (sys.argv[1],), nprocs=2, start_method="fork")
