import os
import re
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import opbook

ROOT = Path(__file__).parents[2]
NATIVE = ROOT / "tests" / "native"
CHAPTER_01 = ROOT / "cookbook" / "01_elementwise"
STRICT = ["-Wextra", "-Werror"]
CXX = os.environ.get("CXX", "c++")
FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]


def normal(shape, dtype=np.float64, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def assert_close(got, expected, tolerance=1e-12):
    """Fails on NaN, and on a shape that only broadcasts."""
    assert np.shape(got) == np.shape(expected)
    got, expected = np.asarray(got).astype(float), np.asarray(expected).astype(float)
    np.testing.assert_allclose(got, expected, tolerance, tolerance, equal_nan=False)


def raises(error, *parts):
    """Expects an error whose message holds these texts, in order."""
    return pytest.raises(error, match="(?s)" + ".*".join(map(re.escape, parts)))


def finite_differences(f, x, step=1e-6):
    """The gradient of the sum of f."""
    grad = np.zeros_like(x)
    for index in np.ndindex(x.shape):
        move = np.zeros_like(x)
        move[index] = step
        grad[index] = (np.sum(f(x + move)) - np.sum(f(x - move))) / (2 * step)
    return grad


def run_python(code, timeout=120, **env):
    """Runs code in a new process, and returns what it printed."""
    if "PYTHONPATH" in env and "PYTHONPATH" in os.environ:  # opbook itself may be found there.
        env["PYTHONPATH"] += os.pathsep + os.environ["PYTHONPATH"]
    done = subprocess.run(
        [sys.executable, "-c", "import numpy as np, opbook\n" + textwrap.dedent(code)],
        capture_output=True,
        text=True,
        timeout=timeout,
        env=os.environ | env,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def require_gpu(is_there, what):
    if not is_there:
        assert not os.environ.get("OPBOOK_TEST_GPU"), f"{what} finds no GPU"
        pytest.skip(f"it needs a GPU that {what} can use")


def has_ended(pid):
    """Waits up to a minute for a process that is not our child."""
    for _ in range(3000):
        try:
            if Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z":
                return True
        except OSError:
            return True
        time.sleep(0.02)
    os.kill(pid, signal.SIGKILL)
    return False


def formula_source(name, body):
    return (
        f"#include <opbook/op.h>\nOPBOOK_FORMULA(F, [](auto x) {{ return {body}; }});\n"
        f'OPBOOK_REGISTER_OP({name}).elementwise({{"data"}}, F{{}});\n'
    )


def python_op(name, forward, backward=None, **prop):
    """Registers a CustomOp made of these methods, and a Prop made of the rest."""
    methods = {"forward": forward} | ({"backward": backward} if backward else {})
    op_class = type("Op", (opbook.CustomOp,), methods)

    def create_operator(self, ctx, shapes, dtypes):
        op = op_class()
        op.prop = self
        return op

    members = {"create_operator": create_operator, "__module__": "helpers"} | prop
    opbook.register(name)(type("Prop", (opbook.CustomOpProp,), members))
    return opbook.get_op(f"helpers::{name}")


def simple_op(value, gradient=None, **prop):
    """A Python op of one input, from value(x) and gradient(x, dy)."""

    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], value(in_data[0]))

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], gradient(in_data[0], out_grad[0]))

    return python_op("simple", forward, gradient and backward, **prop)


def howto(name):
    return opbook.build(ROOT / "docs" / "howto" / f"{name}.cc", flags=STRICT)[name]


def blend_reference(a, b, t, exp=np.exp):
    """What `blend` of tests/native/declared.cc computes."""
    return a * exp(t) + b * b * t


def python_scale(**changes):
    """`scale` of tests/native/declared.cc, as a Python op that counts its calls."""
    calls = []

    def forward(self, is_train, req, in_data, out_data, aux):
        calls.append(in_data[0])
        self.assign(out_data[0], req[0], in_data[0] * in_data[1])

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        (dy,), (x, weight) = out_grad, in_data
        self.assign(in_grad[0], req[0], dy * weight)
        self.assign(in_grad[1], req[1], (dy * x).sum(tuple(range(x.ndim - 1))))

    members = {
        "forward": forward,
        "backward": backward,
        "state_is_cache": True,
        "list_arguments": lambda self: ["x", "weight"],
        "list_shape_patterns": lambda self: {
            "x": "(..., d)",
            "weight": "(d)",
            "output": "(..., d)",
        },
        "list_strided_arguments": lambda self: ["x", "output_grad"],
        "list_batch_axes": lambda self: ["..."],
    }
    return python_op("python_scale", **members | changes), calls


def python_sgd(outputs=()):
    """weight -= grad / 2. Any output is the new weight."""

    def forward(self, is_train, req, in_data, out_data, aux):
        in_data[1] -= in_data[0] / 2
        for output in out_data:
            output[...] = in_data[1]

    return python_op(
        "python_sgd",
        forward,
        list_arguments=lambda self: ["grad", "weight"],
        list_written_arguments=lambda self: ["weight"],
        list_outputs=lambda self: list(outputs),
    )


_NO_TSAN = pytest.mark.unsanitized("the simulator's source route defines TSan's hooks itself")
#: Each puts an array on a device.
PLACES = [
    pytest.param(np.array, id="cpu"),
    pytest.param(opbook.sim.asarray, id="sim", marks=_NO_TSAN),
]
