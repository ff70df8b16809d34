"""This module builds an op library for ONNX Runtime, with the adapter src/hosts/onnxruntime.cc."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from opbook._base import cache
from opbook._base.errors import BuildError
from opbook._base.paths import get_runtime_library
from opbook._hosts.handlers import compile_handler
from opbook._library.build import build

#: The folder beside the adapter, which holds all that it loads.
RUNTIME_FOLDER = "opbook_runtime"
_HEADER = "onnxruntime_c_api.h"
# Where Microsoft's archive, Debian's package and conda-forge's keep it.
_PLACES = ("include", "include/onnxruntime", "include/onnxruntime/core/session")


def _find_header() -> Path:
    chosen = os.environ.get("OPBOOK_ONNXRUNTIME")
    usual = [os.environ.get("CONDA_PREFIX") or sys.prefix, "/usr/local", "/usr"]
    prefixes = [chosen] if chosen else usual
    for header in (Path(prefix, place, _HEADER) for prefix in prefixes for place in _PLACES):
        if header.is_file():
            return header.absolute()
    raise BuildError(
        f"building for ONNX Runtime needs {_HEADER}, which its wheel lacks, and there is none "
        f"under {', '.join(prefixes)}. Install conda-forge's onnxruntime-cpp or Debian's "
        "libonnxruntime-dev, or unpack a release's archive, and set OPBOOK_ONNXRUNTIME to the "
        "folder that holds `include`"
    )


def _names_file(sources: Sequence[Path], name: str) -> Path:
    """A model may have been exported with the ops of the project's installed package."""
    packages = sorted(file.parent.name for file in sources[0].glob("src/*/__init__.py"))
    text = "".join(f"{each}\n" for each in dict.fromkeys([name, *packages]))

    def fill(folder: Path) -> None:
        (folder / "names").write_text(text, "utf-8")

    return cache.entry("hosts", cache.digest([text]), fill).folder / "names"


def build_for_onnxruntime(
    sources: Sequence[Path], name: str, file_name: str, verbose: bool
) -> dict[str, Path]:
    """Return each file to ship, by its path from the adapter's folder. The adapter is the last."""
    header, runtime = _find_header(), Path(get_runtime_library())
    shared = {path.name: path for path in [runtime, *sorted(runtime.parent.glob("ops*.so"))]}
    if file_name in shared:
        raise ValueError(f"--output must not be named as a file of the runtime; got {file_name}")
    flags = ["-isystem", header.parent, f"-L{runtime.parent}", "-lopbook", "-ldl"]
    # The runtime has threads, so it must stay when ONNX Runtime unloads the adapter.
    flags += [f"-Wl,-rpath,$ORIGIN/{RUNTIME_FOLDER}", "-Wl,-z,nodelete"]
    adapter = compile_handler("onnxruntime", cache.digest_files([header]), flags)
    needed = shared | {file_name: build(sources, name=name, verbose=verbose).path}
    needed[f"{file_name}.names"] = _names_file(sources, name)
    return {f"{RUNTIME_FOLDER}/{own}": path for own, path in needed.items()} | {file_name: adapter}
