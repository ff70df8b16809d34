"""The cookbook's ops with their inputs, and building the peers."""

import os
import subprocess
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import opbook
from opbook import _core

ROOT = Path(__file__).parent.parent
PEERS = Path(__file__).with_name("peers")
WORK = ROOT / "build" / "benchmarks"
CHAPTERS = {int(folder.name[:2]): folder for folder in (ROOT / "cookbook").glob("[0-9]*")}
SIZES = {"1M": 2**20, "16M": 2**24}


def home_of(package: str) -> Path:
    spec = find_spec(package)
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent


def torch_flags() -> list[str]:
    torch = home_of("torch")
    return ["-isystem", str(torch / "include"), f"-L{torch / 'lib'}", "-ltorch_cpu", "-lc10"]


def compile_peer(source: Path, flags: list[str], output: Path) -> None:
    command = [
        os.environ.get("CXX", "c++"),
        "-std=c++20",
        "-O3",
        "-march=native",
        "-shared",
        "-fPIC",
    ]
    subprocess.run([*command, source, *flags, "-o", output], check=True)


def built_peer(name: str, flags: list[str]) -> str:
    source, output = PEERS / f"{name}.cc", WORK / f"{name}.so"
    WORK.mkdir(parents=True, exist_ok=True)
    if not output.exists() or output.stat().st_mtime < source.stat().st_mtime:
        compile_peer(source, flags, output)
    return str(output)


def normal(*shape: int, seed: int = 0) -> Any:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


class Work(NamedTuple):
    """One call of one op. The gradient is taken by `inputs`, and not by `others`."""

    chapter: int
    inputs: list[Any]
    others: list[Any]
    params: dict[str, Any]
    output_shape: tuple[int, ...]


LANGUAGE_OPS = """rms_norm layer_norm rope matmul attention cross_entropy linear_cross_entropy
linear_scan int4_linear spmm embedding""".split()  # noqa: SIM905


def language_work(name: str, size: int) -> Work:
    integers, count = np.random.default_rng(0).integers, size // 1024
    x = normal(count, 1024)
    heads = x.reshape(-1, 16, 1024, 64)
    match name:
        case "rms_norm" | "layer_norm":
            vectors = [normal(1024, seed=i) for i in range(1 + (name == "layer_norm"))]
            return Work(7, [x, *vectors], [], {}, x.shape)
        case "rope":
            return Work(7, [heads], list(normal(2, 1, 1024, 64)), {}, heads.shape)
        case "matmul":
            return Work(8, [x, normal(1024, 256)], [], {}, (count, 256))
        case "attention":
            return Work(9, [heads] * 3, [], {"causal": True}, heads.shape)
        case "cross_entropy":
            return Work(10, [x.reshape(-1, 2**15)], [integers(2**15, size=count // 32)], {}, ())
        case "linear_cross_entropy":
            return Work(10, [x, normal(512, 1024) / 32], [integers(512, size=count)], {}, ())
        case "linear_scan":
            b = x.reshape(-1, 1024, 1024)
            return Work(11, [np.tanh(b), b], [], {}, b.shape)
        case "int4_linear":
            quantized = opbook.build(CHAPTERS[12]).quantize_int4(normal(256, 1024))
            return Work(12, [x], list(quantized), {}, (count, 256))
        case "spmm":
            pattern = [integers(2**16, size=size), np.arange(0, size + 1, 16)]
            return Work(13, [x.ravel(), normal(2**16, 16)], pattern, {}, (size // 16, 16))
    return Work(13, [x], [integers(count, size=count)], {}, x.shape)


def work_for(name: str, size: int) -> Work:
    """`size` counts the first input's floats; or for the last two ops, the queries or boxes."""
    rows = (size // 1024, 1024)
    if name in LANGUAGE_OPS:
        return language_work(name, size)
    if name in ("quadratic", "swiglu"):
        return Work(1, [normal(*rows, seed=i) for i in range(1 + (name == "swiglu"))], [], {}, rows)
    if name in ("softmax", "dropout"):
        return Work(4 if name == "softmax" else 2, [normal(*rows)], [], {}, rows)
    if name == "batch_norm":
        shape, ones = (size // 2**14, 64, 16, 16), np.ones(64, np.float32)
        return Work(
            3, [normal(*shape), normal(64), normal(64)], [0 * ones, ones], {"eps": 1e-5}, shape
        )
    if name == "nearest_distance":
        return Work(2, [normal(size, 3)], [normal(100_000, 3, seed=1)], {}, (size,))
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 32, (size, 2))
    rois = np.c_[rng.integers(0, 2, size), corners, corners + rng.uniform(4, 31, (size, 2))]
    params = {"pooled_size": (7, 7), "sample_ratio": 2}
    return Work(5, [normal(2, 256, 64, 64)], [rois.astype(np.float32)], params, (size, 256, 7, 7))


def training_step(name: str, work: Work, dy: Any, library: Any = None) -> Callable[[], list[Any]]:
    """Forward and backward on a bound graph. It returns the output and the gradients, all new."""
    op = getattr(library or opbook.build(CHAPTERS[work.chapter]), name)
    arrays = {f"x{i}": array for i, array in enumerate(work.inputs + work.others)}
    wanted = list(arrays)[: len(work.inputs)]
    executor = op(*map(opbook.Variable, arrays), **work.params).bind(
        arrays, dict.fromkeys(wanted, "write")
    )
    grads = executor.grads

    def step() -> list[Any]:
        y = executor.forward(train=True)
        for key in wanted:  # Allocated as vjp would, since an executor would use its own again.
            grads[key] = _core.empty(arrays[key].shape, np.float32)
        executor.backward(dy)
        return [y, *map(grads.get, wanted)]

    return step
