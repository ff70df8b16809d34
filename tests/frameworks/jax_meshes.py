"""Ops on sharded JAX arrays, against whole ones. It is run with several devices."""

import itertools
import re
import sys

import jax
import jax.numpy as jnp
from helpers import NATIVE, STRICT, assert_close, howto, normal, python_scale
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import opbook

jax.config.update("jax_enable_x64", True)
declared = opbook.build(NATIVE / "declared.cc", flags=STRICT)
kind = AxisType[sys.argv[1]]
mesh = jax.make_mesh((jax.device_count() // 2, 2), ("a", "b"), axis_types=(kind, kind))
X, WEIGHT, TABLE = normal((12, 6, 4)), normal(4, seed=1), normal((6, 2), seed=2)


def put(x, *spec):
    return jax.device_put(x, NamedSharding(mesh, P(*spec)))


def collectives(f, *arrays):
    text = jax.jit(f).lower(*arrays).compile().as_text()
    return set(re.findall(r"(all-gather|all-reduce|all-to-all|collective-permute)[-\w]*\(", text))


def step(f, count):
    return jax.value_and_grad(lambda *xs: jnp.sin(f(*xs)).sum(), range(count))


scale, rope, blend = map(opbook.to_jax, [declared.scale, howto("rope"), declared.blend])
cases = [
    (scale, [X, WEIGHT], 2),
    (opbook.to_jax(python_scale()[0]), [X, WEIGHT], 2),
    (rope, [X, TABLE, TABLE], 1),
    (blend, [X, WEIGHT, TABLE[:, :1]], 3),
    (opbook.to_jax(opbook.ops.matmul), [X, WEIGHT], 2),
    (jax.vmap(scale, (0, None)), [X, WEIGHT], 2),
    (jax.vmap(lambda x, w: scale(x, x.sum(0) * w), (0, None)), [X, WEIGHT], 2),
]
specs = [("a",), (("b", "a"),), ("a", "b"), ("a", None, "b")]
expectations = [step(f, count)(*arrays) for f, arrays, count in cases]
with jax.set_mesh(mesh):
    for ((f, arrays, count), expected), spec in itertools.product(
        zip(cases, expectations, strict=True), specs
    ):
        got = jax.jit(step(f, count))(put(X, *spec), *map(put, arrays[1:]))
        for a, b in zip(*map(jax.tree.leaves, (got, expected)), strict=True):
            assert_close(a, b, 1e-10)

    x, weight, table = put(X, "a", "b"), put(WEIGHT), put(TABLE)
    for f, arrays in [(scale, (x, weight)), (rope, (x, table, table)), (blend, (x, weight, x))]:
        assert collectives(f, *arrays) == set()
        assert collectives(step(f, 1 if f is rope else 2), *arrays) == {"all-reduce"}
        assert jax.jit(f)(*arrays).sharding.is_equivalent_to(x.sharding, 3)
        assert_close(f(*arrays), jax.jit(f)(*arrays))
    assert collectives(jax.vmap(scale, (0, None)), x, weight) == set()
    assert collectives(lambda x: jax.jvp(scale, (x, weight), (x, weight)), x) == set()
    assert "all-gather" in collectives(scale, put(X, None, None, "b"), weight)
    assert_close(
        jax.jit(lambda x: jax.jvp(blend, (x, x, weight), (x, x, weight))[1])(x),
        opbook.jvp(declared.blend, (X, X, WEIGHT), (X, X, WEIGHT))[1],
    )

    append = opbook.to_jax(howto("cache_append"))
    cache, tokens = put(0 * X, "a"), put(X[:, :2], "a")
    assert collectives(append, cache, tokens, 1) == set()
    assert_close(jax.jit(append)(cache, tokens, 1)[:, 1:3], X[:, :2], 0)

# With no devices at all, and without a mesh in force.
abstract = jax.ShapeDtypeStruct(
    X.shape, X.dtype, sharding=NamedSharding(mesh.abstract_mesh, P("a"))
)
checks = [jax.export.DisabledSafetyCheck.custom_call("opbook_run")]
tanh = jax.jit(opbook.to_jax(opbook.ops.tanh))
assert_close(
    jax.export.export(tanh, disabled_checks=checks)(abstract).call(put(X, "a")), jnp.tanh(X)
)
assert collectives(tanh, put(X, "a")) == set()
