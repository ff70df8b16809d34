"""``opbook info``: what this installation has found."""

from collections.abc import Callable

import opbook
from opbook import _core, _plugins
from opbook._build import cache
from opbook._build.toolchain import find_toolchain
from opbook._table import Table


def _compiler() -> str:
    toolchain = find_toolchain(verbose=False)
    return f"{toolchain.command[0]}: {toolchain.version.splitlines()[0]}"


def _attempt(describe: Callable[[], str]) -> str:
    try:
        return describe()
    except Exception as error:
        return f"FAILED: {type(error).__name__}: {(str(error).splitlines() or [''])[0]}"


def info() -> str:
    facts = [
        ("opbook", f"{opbook.__version__}, on {_core.cpu_isa()}"),
        ("compiler", _attempt(_compiler)),
        ("nvcc", _attempt(lambda: opbook.cuda.find_nvcc() or "none")),
        ("GPU", "CuPy finds one" if opbook.cuda.is_available() else "none, or no CuPy"),
        ("cache", str(cache.root().parent)),
    ]
    packages = [
        (point.name, _attempt(lambda point=point: ", ".join(_plugins.load(point)) or "none"))  # type: ignore[misc]
        for point in _plugins.entry_points()
    ]
    installed = Table(("installed package", "ops"), packages).text() if packages else ""
    return f"{Table((), facts).text()}\n\n{installed or 'No installed package offers ops.'}"
