import importlib
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from helpers import ROOT

import opbook


@pytest.fixture(scope="session")
def cookbook():
    """Every op of the cookbook, by name."""
    found = {}
    for notebook in (ROOT / "cookbook").glob("*/notebook.md"):
        library = opbook.build(notebook.parent)
        found |= {name: library[name] for name in library}
        sys.path.append(str(notebook.parent))
        for file in notebook.parent.glob("*_custom_op.py"):
            importlib.import_module(file.stem)
            name = file.stem.replace("_custom_op", "_py")
            found[name] = opbook.get_op(f"{file.stem}::{name}")
    return found


@pytest.fixture(scope="session")
def in_mxnet(tmp_path_factory):
    """Runs code in real MXNet, with these arrays as NDArrays, and returns its dict `results`."""

    def run(code, **arrays):
        folder = tmp_path_factory.mktemp("mxnet")
        np.savez(folder / "in.npz", **arrays)
        lines = [
            "import numpy as np, mxnet as mx",
            "from mxnet import autograd, nd",
            "globals().update({k: nd.array(v, dtype=v.dtype) for k, v in np.load('in.npz').items()})",
            textwrap.dedent(code),
            "nd.waitall()",
            "np.savez('out.npz', **{k: v.asnumpy() for k, v in results.items()})",
        ]
        subprocess.run([os.environ["MXNET_PYTHON"], "-c", "\n".join(lines)], cwd=folder, check=True)
        with np.load(folder / "out.npz") as results:
            return dict(results)

    return run
