"""From saving an edit to having the new op's result."""

import itertools
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from common import CHAPTERS, PEERS, compile_peer, torch_flags
from timing import Comparison, compare

import opbook

_edits = itertools.count(1)


def _ours(folder: Path, cache: str) -> float:
    shift, text = next(_edits), (CHAPTERS[1] / "quadratic.cc").read_text()
    (folder / "quadratic.cc").write_text(text.replace("+ p.c;", f"+ p.c + {shift};"))
    with mock.patch.dict(os.environ, OPBOOK_CACHE_DIR=str(folder / cache)):
        start = time.perf_counter()
        y = opbook.build(folder / "quadratic.cc").quadratic(np.ones(4, np.float32), a=2.0)
        seconds = time.perf_counter() - start
    np.testing.assert_array_equal(y, 2 + shift)
    return seconds


def _theirs(folder: Path) -> float:
    """Under a new name each time, since PyTorch cannot load one twice."""
    name, text = f"edit{next(_edits)}", (PEERS / "torch_stable.cc").read_text()
    (source := folder / f"{name}.cc").write_text(text.replace("(peer,", f"({name},"))
    start = time.perf_counter()
    compile_peer(source, torch_flags(), source.with_suffix(".so"))
    torch.ops.load_library(source.with_suffix(".so"))
    y = getattr(torch.ops, name).quadratic(torch.ones(4), 2.0, 0.0, 0.0)
    seconds = time.perf_counter() - start
    np.testing.assert_array_equal(y, 2)
    return seconds


def run() -> Iterator[Comparison]:
    with tempfile.TemporaryDirectory() as temporary:
        folder, peer = Path(temporary), "torch's stable ABI"
        shutil.copy(CHAPTERS[1] / "quadratic_param.h", folder)
        _ours(folder, "warm")
        yield compare(
            "an edit, to its first result",
            peer,
            lambda: _ours(folder, "warm"),
            lambda: _theirs(folder),
            5,
            0.1,
        )
        yield compare(
            "the first build, with an empty cache",
            peer,
            lambda: _ours(folder, f"cold{next(_edits)}"),
            lambda: _theirs(folder),
            3,
        )
