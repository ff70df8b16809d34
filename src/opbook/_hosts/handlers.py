"""This module compiles a host's C++ half, from src/hosts, against that host's own headers."""

import platform
from collections.abc import Sequence
from pathlib import Path

from opbook._base import cache
from opbook._base.paths import ROOT, get_include
from opbook._build.toolchain import find_toolchain


def compile_handler(name: str, version: str, flags: Sequence[object]) -> Path:
    """Return the shared object of ``name``.cc. One that is cached needs no compiler."""
    source = ROOT / "hosts" / f"{name}.cc"
    files = [*sorted(source.parent.glob(f"{name}.*")), ROOT / "include/opbook/abi.h"]
    key = cache.digest([version, platform.machine(), cache.digest_files(files), *map(str, flags)])

    def fill(folder: Path) -> None:
        own = ["-std=c++17", "-O2", "-Wall", "-Wextra", "-fPIC", "-shared", "-fvisibility=hidden"]
        arguments = [*own, f"-I{get_include()}", source, *flags, "-o", folder / f"{name}.so"]
        find_toolchain(False).run(arguments, f"compiling opbook's adapter for {name}")

    return cache.entry("hosts", key, fill).folder / f"{name}.so"
