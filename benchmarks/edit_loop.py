"""From saving an edit to having the new op's result."""

import os
import shutil
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np
import pybind11
from calls import CHAPTER
from timing import Comparison, compare

import opbook


def _time_pybind11(folder: Path) -> float:
    includes = [f"-I{pybind11.get_include()}", f"-I{sysconfig.get_path('include')}"]
    flags = ["-std=c++17", "-O3", "-shared", "-fPIC", "-fvisibility=hidden", *includes]
    source = Path(__file__).with_name("bare_pybind11.cc")
    start = time.perf_counter()
    command = [os.environ.get("CXX", "c++"), *flags, str(source), "-o", str(folder / "bare.so")]
    subprocess.run(command, check=True)
    return time.perf_counter() - start


def run() -> Iterator[Comparison]:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        shutil.copy(CHAPTER / "quadratic_param.h", folder)
        text = (CHAPTER / "quadratic.cc").read_text()
        edits = iter(range(1, 1000))

        def time_edit(cache: str) -> float:
            shift = next(edits)
            (folder / "quadratic.cc").write_text(text.replace("+ p.c;", f"+ p.c + {shift};"))
            with mock.patch.dict(os.environ, OPBOOK_CACHE_DIR=str(folder / cache)):
                start = time.perf_counter()
                y = opbook.build(folder / "quadratic.cc").quadratic(np.ones(4, np.float32), a=2.0)
                seconds = time.perf_counter() - start
            np.testing.assert_array_equal(y, 2 + shift)
            return seconds

        def time_peer() -> float:
            return _time_pybind11(folder)

        peer = "compiling a bare pybind11 module"
        time_edit("warm")
        yield compare(
            "edit, rebuild and load one op", peer, lambda: time_edit("warm"), time_peer, 5, 0.2
        )
        caches = (f"cold{i}" for i in range(10))
        yield compare(
            "the first build, with an empty cache",
            peer,
            lambda: time_edit(next(caches)),
            time_peer,
            3,
        )
