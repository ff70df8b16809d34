"""Random stacks of transforms on our ops, against the same on the framework's own.

    python compositions.py torch|jax COUNT

Each function takes an x of shape (4, 4, 4), and so does each transform of it.
"""

import collections
import random
import re
import sys

import numpy as np
from helpers import NATIVE, ROOT, STRICT, assert_close, howto, normal

import opbook

REFUSALS = r"cannot be differentiated|no forward-mode|has no gradient"
X, TANGENT, TABLE = normal((4, 4, 4)) / 2, normal((4, 4, 4), seed=1), normal((4, 2), seed=2)
declared = opbook.build(NATIVE / "declared.cc", flags=STRICT)
swiglu = opbook.build(ROOT / "cookbook" / "01_elementwise").swiglu
softmax = opbook.build(ROOT / "cookbook" / "04_gpu").softmax


def functions(xp, wrap):
    """Each has ours, and then the framework's."""
    ours = [
        wrap(op) for op in (swiglu, declared.scale, howto("rope"), softmax, opbook.ops.multiply)
    ]
    cos, sin = xp.asarray(np.cos(TABLE)), xp.asarray(np.sin(TABLE))

    def rope(x):
        low, high = x[..., :2], x[..., 2:]
        return xp.concatenate([low * cos - high * sin, low * sin + high * cos], -1)

    return {
        "swiglu": (lambda x: ours[0](x, x.mT), lambda x: x / (1 + xp.exp(-x)) * x.mT),
        "scale": (lambda x: ours[1](x, x[0, 1]), lambda x: x * x[0, 1]),
        "rope": (lambda x: ours[2](x * x, cos, sin), lambda x: rope(x * x)),
        "softmax": (ours[3], lambda x: xp.exp(x) / xp.exp(x).sum(-1)[..., None]),
        "multiply": (lambda x: ours[4](x, x[:, :1]), lambda x: x * x[:, :1]),
    }


def shared_transforms(xp, vmap, jvp, grad):
    def mapped(axis):
        return lambda f: lambda x: vmap(f, axis)(xp.stack([x, x / 2], axis)).sum(0)

    tangent = xp.asarray(TANGENT)
    return {
        "vmap": mapped(0),
        "vmap of an inner axis": mapped(2),
        "vmap of a closure": lambda f: lambda x: vmap(lambda s: s * f(x), 0)(x[0, 0]).sum(0),
        "jvp": lambda f: lambda x: jvp(f, (x,), (tangent,))[1],
        "grad": lambda f: grad(lambda x: xp.sin(f(x)).sum()),
    }


def in_torch():
    import torch

    def eager_grad(f):
        def run(x):
            leaf = x.clone().requires_grad_()
            return torch.autograd.grad(f(leaf).sin().sum(), leaf)[0]

        return run

    def compiled(f):
        torch.compiler.reset()
        return torch.compile(f, backend="aot_eager")

    inner = shared_transforms(torch, torch.vmap, torch.func.jvp, torch.func.grad)
    outer = {"nothing": lambda f: f, "autograd": eager_grad, "compile": compiled}
    return functions(torch, opbook.to_torch), inner, outer, torch.tensor(X)


def in_jax():
    import jax
    from jax.sharding import PartitionSpec as P

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_num_cpu_devices", 4)
    mesh = jax.make_mesh((2, 2), ("a", "b"), (jax.sharding.AxisType.Auto,) * 2)

    def sharded(*spec):
        sharding = jax.NamedSharding(mesh, P(*spec))
        return lambda f: lambda x: jax.jit(f)(jax.device_put(x, sharding))

    inner = shared_transforms(jax.numpy, jax.vmap, jax.jvp, jax.grad) | {
        "jit": jax.jit,
        "checkpoint": jax.checkpoint,
        "scan": lambda f: lambda x: jax.lax.scan(lambda h, _: (f(h) / 4, None), x, length=2)[0],
        "cond": lambda f: lambda x: jax.lax.cond(x.sum() < 99, f, lambda x: x, x),
    }
    outer = {"jit": jax.jit, "rows": sharded("a", "b"), "columns": sharded("b", None, "a")}
    return functions(jax.numpy, opbook.to_jax), inner, outer, jax.numpy.asarray(X)


def main(framework, count):
    pairs, inner, outer, x = {"torch": in_torch, "jax": in_jax}[framework]()
    outcomes, transforms = collections.Counter(), inner | outer
    for rng in map(random.Random, range(count)):
        name = rng.choice(list(pairs))
        stack = [*rng.choices(list(inner), k=rng.randint(1, 3)), rng.choice(list(outer))]
        ours, theirs = pairs[name]
        for transform in stack:
            ours = transforms[transform](ours)
            theirs = theirs if transform == "compile" else transforms[transform](theirs)
        expected = theirs(x)
        try:
            assert_close(ours(x) + x, expected + x, 1e-9)  # NumPy refuses PyTorch's lazy zeros.
            outcomes["right"] += 1
        except Exception as error:
            is_refusal = re.search(REFUSALS, str(error))
            outcomes["refused" if is_refusal else "failed"] += 1
            if not is_refusal:
                print(f"{name}, under {stack}: {error!r:.600}", file=sys.stderr)
    print(dict(outcomes))
    assert not outcomes["failed"] and outcomes["right"] > count / 2


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
