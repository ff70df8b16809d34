"""Each way to use an op in a host. A route gives what it got, and what NumPy's arrays give."""

import functools
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import onnx_helpers
import torch
import tvm
from cookbook_cases import cosines, second_by_differences
from helpers import NATIVE
from torch.utils.checkpoint import checkpoint
from tvm import relax

import opbook
from opbook._base.abi import DTYPES


def in_torch(case, make):
    """make(inputs, aux) gives the output."""
    inputs = [torch.tensor(x, requires_grad=True) for x in case.inputs]
    aux = [torch.tensor(x) for x in case.rest]
    y = make(inputs, aux)
    y.backward(torch.tensor(cosines(y)))
    return [y.detach(), *(x.grad for x in inputs), *aux[len(case.fixed) :]], case.on_numpy()


def eager(case):
    return in_torch(case, lambda inputs, aux: case.op(*inputs, *aux, **case.keywords))


def compiled(case):
    torch.compiler.reset()
    op, keywords = opbook.to_torch(case.op), case.keywords
    f = torch.compile(
        lambda inputs, aux: op(*inputs, *aux, **keywords),
        fullgraph=True,
        dynamic=True,
    )
    return in_torch(case, f)


def exported(case):
    op, keywords = opbook.to_torch(case.op), case.keywords

    class Model(torch.nn.Module):
        def forward(self, inputs, aux):
            return op(*inputs, *aux, **keywords)

    example = tuple([torch.tensor(x) for x in group] for group in (case.inputs, case.rest))
    return in_torch(case, torch.export.export(Model(), example).module())


def checkpointed(case):
    return in_torch(
        case,
        lambda inputs, aux: checkpoint(
            lambda *xs: case.op(*xs, *aux, **case.keywords), *inputs, use_reentrant=False
        ),
    )


def compiled_module(case):
    torch.compiler.reset()
    module = opbook.torch_module(case.op, **case.params).double()
    module.load_state_dict(dict(zip(module._buffers, map(torch.tensor, case.aux), strict=False)))
    key = {"key": 5} if case.is_random else {}
    f = torch.compile(module, fullgraph=True)
    got, expected = in_torch(case, lambda inputs, aux: f(*inputs, *aux[: len(case.fixed)], **key))
    return [*got[: 1 + len(case.inputs)], *module.buffers()], expected


def batch_of(case):
    """Three examples, of which only the first input differs."""
    batch = np.stack([case.inputs[0] * scale for scale in (1, -0.5, 2)])
    train = {"train": not case.aux}
    each = [case.on_numpy([x, *case.inputs[1:]], **train)[: 1 + len(case.inputs)] for x in batch]
    return batch, case.keywords | train, [np.stack(column) for column in zip(*each, strict=True)]


def torch_func(case):
    batch, keywords, expected = batch_of(case)
    aux = [torch.tensor(x) for x in case.rest]

    def one(*inputs):
        y, pullback = torch.func.vjp(lambda *xs: case.op(*xs, *aux, **keywords), *inputs)
        return y, *pullback(torch.tensor(cosines(y)))

    axes = (0, *[None] * (len(case.inputs) - 1))
    return torch.vmap(one, axes)(*map(torch.tensor, [batch, *case.inputs[1:]])), expected


def torch_twice(case):
    x, *rest = (torch.tensor(x) for x in case.inputs + case.rest)
    y = case.op(x.requires_grad_(), *rest, **case.keywords)
    (dx,) = torch.autograd.grad(y, x, torch.tensor(cosines(y)), create_graph=True)
    second = torch.autograd.grad((dx**2).sum(), x) if dx.requires_grad else [0 * dx]
    return second, second_by_differences(case)


def tangent_by_differences(case):
    x, *rest = case.inputs
    above, below = (case.on_numpy([x + step * cosines(x), *rest])[0] for step in (1e-6, -1e-6))
    return [(above - below) / 2e-6]


def torch_jvp(case):
    x, *rest = (torch.tensor(x) for x in case.inputs + case.rest)
    tangent = torch.tensor(cosines(x))
    found = torch.func.jvp(lambda x: case.op(x, *rest, **case.keywords), (x,), (tangent,))
    return found[1:], tangent_by_differences(case)


def jax_jvp(case):
    def f(x):
        results = opbook.to_jax(case.op)(x, *case.inputs[1:], *case.rest, **case.keywords)
        return results[0] if case.aux else results

    x = case.inputs[0]
    return [jax.jit(lambda x: jax.jvp(f, (x,), (cosines(x),))[1])(x)], tangent_by_differences(case)


def jax_results(case, keywords):
    def run(*inputs):
        def f(*xs):
            results = opbook.to_jax(case.op)(*xs, *case.rest, **keywords)
            return (results[0], results[1:]) if case.aux else (results, ())

        y, pullback, aux = jax.vjp(f, *inputs, has_aux=True)
        return y, *pullback(cosines(y)), *aux

    return run


def jax_directly(case):
    y, pullback = jax.vjp(
        lambda *xs: case.op(*xs, *case.rest, **case.keywords), *map(jnp.asarray, case.inputs)
    )
    return [y, *pullback(cosines(y))], case.on_numpy()


def jitted(case):
    return jax.jit(jax_results(case, case.keywords))(*case.inputs), case.on_numpy()


def jax_mapped(case):
    batch, keywords, expected = batch_of(case)
    axes = (0, *[None] * (len(case.inputs) - 1))
    return jax.jit(jax.vmap(jax_results(case, keywords), axes))(batch, *case.inputs[1:])[
        : len(expected)
    ], expected


def jax_twice(case):
    second = jax.grad(
        lambda x: (jax_results(case, case.keywords)(x, *case.inputs[1:])[1] ** 2).sum()
    )
    return [second(case.inputs[0])], second_by_differences(case)


def relax_module(make, types):
    """A function `main`, whose results are make(*its arguments)."""
    arguments, blocks = (
        [relax.Var(f"x{i}", relax.TensorType(*t)) for i, t in enumerate(types)],
        relax.BlockBuilder(),
    )
    with blocks.function("main", arguments):
        with blocks.dataflow():
            outputs = [blocks.emit_output(value) for value in make(*arguments)]
        blocks.emit_func_output(outputs[0] if len(outputs) == 1 else outputs)
    return blocks.get()


def run_relax(module, name, *arrays):
    machine = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())

    def flat(value):
        return (
            [value.numpy()]
            if hasattr(value, "numpy")
            else [x for item in value for x in flat(item)]
        )

    return flat(machine[name](*map(tvm.runtime.tensor, arrays)))


def in_tvm(case):
    expected, count = case.on_numpy(), len(case.inputs)

    def make(*arguments):
        results = opbook.to_tvm(case.op)(*arguments, **case.keywords)
        y, *aux = results if case.aux else [results]
        return relax.op.sum(y * relax.const(cosines(expected[0]), "float64")), y, *aux

    module = relax_module(make, [(x.shape, x.dtype.name) for x in case.inputs + case.rest])
    module = relax.transform.Gradient("main", list(module["main"].params)[:count])(module)
    _, y, *rest = run_relax(module, "main_adjoint", *case.inputs, *case.rest)
    return [y, *rest[-count:], *rest[:-count]], expected


@functools.cache
def library_for_mxnet(source):
    command = [
        sys.executable,
        "-m",
        "opbook",
        "build",
        "--for=mxnet",
        "--prefix=book_",
        source,
        "-o",
        tempfile.mkdtemp(),
    ]
    return subprocess.check_output(command, text=True).strip()


def run_mxnet(source, code, python="MXNET_PYTHON", **values):
    """Runs code in real MXNet, with that library loaded, and returns its `results` as lists."""
    library = library_for_mxnet(source) if python == "MXNET_PYTHON" else source
    lines = [
        "import pickle, sys, numpy as np, mxnet as mx",
        "from mxnet import autograd, nd",
        "globals().update(pickle.load(sys.stdin.buffer))",
        f"mx.library.load({str(library)!r}, verbose=False)",
        code,
        "pickle.dump([x.asnumpy().tolist() if hasattr(x, 'asnumpy') else x for x in results], sys.stdout.buffer)",
    ]
    done = subprocess.run(
        [os.environ[python], "-c", "\n".join(lines)],
        input=pickle.dumps(values),
        capture_output=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr.decode()
    return pickle.loads(done.stdout)


def in_mxnet(case):
    train = {"train": not case.is_random}  # MXNet draws the key.
    code = f"""
inputs, aux = ([nd.array(x, dtype=dtype) for x, dtype in group] for group in (inputs, aux))
for x in inputs:
    x.attach_grad()
with autograd.record():
    y = nd.book_{case.op.name}(*inputs, *aux, **params)
y.backward(nd.array(np.cos(np.arange(y.size)).reshape(y.shape), dtype="float64"))
results = [y, *(x.grad for x in inputs), *aux[{len(case.fixed)} :]]
"""
    inputs, aux = (
        [(x.tolist(), x.dtype.name) for x in group] for group in (case.inputs, case.rest)
    )
    got = run_mxnet(case.chapter, code, inputs=inputs, aux=aux, params=case.params | train)
    return got, [np.atleast_1d(x) for x in case.on_numpy(**train)]  # MXNet has no scalars.


@functools.cache
def c_program(source):
    program, runtime = Path(tempfile.mkdtemp()) / "program", opbook.get_runtime_library()
    flags = [
        "-std=c99",
        "-Wall",
        "-Wextra",
        "-Werror",
        f"-I{opbook.get_include()}",
        f"-Wl,-rpath,{Path(runtime).parent}",
    ]
    subprocess.run(["cc", *flags, source, runtime, "-lm", "-o", program], check=True)
    return program


def in_c(case):
    arrays = case.inputs + case.rest
    headers = [
        (i < len(case.inputs), DTYPES.index(x.dtype.name), x.ndim, *x.shape)
        for i, x in enumerate(arrays)
    ]
    rows = [(*map(int, header), *x.flat) for header, x in zip(headers, arrays, strict=True)]
    given = " ".join(str(number) for row in rows for number in row)
    params = [str(word) for pair in case.params.items() for word in pair]
    command = [
        c_program(NATIVE / "run_op.c"),
        opbook.build(case.chapter).path,
        case.op.name,
        *params,
    ]
    lines, expected = (
        subprocess.check_output(command, input=given, text=True).splitlines(),
        case.on_numpy(),
    )
    return [
        np.array(line.split(), float).reshape(x.shape)
        for line, x in zip(lines, expected, strict=True)
    ], expected


def in_onnxruntime(case):
    arrays, keywords = case.inputs + case.rest, case.keywords | {"train": False}
    model = onnx_helpers.export(lambda *xs: case.op(*xs, **keywords), *arrays)
    (got,) = onnx_helpers.run(model, [onnx_helpers.library_for(case.chapter)], arrays)
    return got, case.on_numpy(train=False)[:1]


ROUTES = {
    "PyTorch": eager,
    "compile": compiled,
    "export": exported,
    "torch.func": torch_func,
    "checkpoint": checkpointed,
    "compiled module": compiled_module,
    "second gradient": torch_twice,
    "func.jvp": torch_jvp,
    "JAX, directly": jax_directly,
    "jit, grad": jitted,
    "jax.vmap": jax_mapped,
    "grad of grad": jax_twice,
    "jax.jvp": jax_jvp,
    "TVM": in_tvm,
    "MXNet": in_mxnet,
    "C": in_c,
    "ONNX Runtime": in_onnxruntime,
}
