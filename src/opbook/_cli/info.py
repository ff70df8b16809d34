"""``opbook info`` says what this installation has found."""

import platform
import re
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata

import opbook
from opbook import _core
from opbook._base import cache
from opbook._base.jobs import run
from opbook._base.table import Table
from opbook._build.ptx import chosen_route
from opbook._build.toolchain import find_toolchain
from opbook._devices.sim.findings import ROUTES
from opbook._library import plugins


def _compiler() -> str:
    toolchain = find_toolchain(verbose=False)
    return f"{toolchain.command[0]}: {toolchain.version.splitlines()[0]}"


def _nvcc() -> str:
    if not (path := opbook.cuda.find_nvcc()):
        return "none, so CUDA code runs only on the simulator"
    release = re.search(r"release ([\d.]+)", run([path, "--version"]).stdout)
    return f"{path}: {f'CUDA {release[1]}' if release else 'it tells no version'}"


def _version(*packages: str) -> str:
    """Read from what is installed, since importing a framework takes seconds."""
    for package in packages:
        with suppress(metadata.PackageNotFoundError):
            return metadata.version(package)
    return "not installed"


def _attempt(describe: Callable[[], str]) -> str:
    try:
        return describe()
    except Exception as error:
        return f"FAILED: {type(error).__name__}: {(str(error).splitlines() or [''])[0]}"


def info() -> str:
    facts = [
        ("opbook", f"{opbook.__version__}, in Python {platform.python_version()}"),
        ("CPU", f"{_core.cpu_isa()}, {_core.num_threads()} threads"),
        ("compiler", _attempt(_compiler)),
        ("nvcc", _attempt(_nvcc)),
        ("simulator", _attempt(lambda: f"runs {ROUTES[chosen_route()]}")),
        ("GPU", "CuPy finds one" if opbook.cuda.is_available() else "none, or no CuPy"),
        ("NumPy", _version("numpy")),
        ("CuPy", _version("cupy-cuda13x", "cupy-cuda12x", "cupy")),
        ("PyTorch", _version("torch")),
        ("JAX", _version("jax")),
        ("TVM", _version("apache-tvm", "tvm")),
        ("TensorFlow", _version("tensorflow", "tensorflow-cpu")),
        ("MXNet", _version("mxnet")),
        ("cache", str(cache.root().parent)),
    ]
    packages = [
        (point.name, _attempt(lambda point=point: ", ".join(plugins.load(point)) or "none"))  # type: ignore[misc]
        for point in plugins.entry_points()
    ]
    installed = Table(("installed package", "ops"), packages).text() if packages else ""
    return f"{Table((), facts).text()}\n\n{installed or 'No installed package offers ops.'}"
