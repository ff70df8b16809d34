import importlib
import importlib.util
from pathlib import Path

import pytest

import opbook

PACKAGE = "graph_ops"
PYTHON_OPS = ["bias_relu", "plain_batch_norm"]
ROUTES = ["built", "installed"] if importlib.util.find_spec(PACKAGE) else ["built"]
DEVICES = ["sim", "cuda"] if opbook.cuda.is_available() else ["sim"]


@pytest.fixture(scope="session")
def built():
    """The ops by name, as opbook.build makes them. The simulator needs that, for their sources."""
    library = opbook.build(Path(__file__).parent.parent)
    found = {name: library[name] for name in library}
    for name in PYTHON_OPS:
        module = importlib.import_module(f"{name}_custom_op")
        found[f"{name}_py"] = opbook.get_op(f"{module.__name__}::{name}_py")
    return found


@pytest.fixture(scope="session", params=ROUTES)
def ops(request, built):
    """The same and, once pip has installed it, the package's."""
    return built if request.param == "built" else vars(importlib.import_module(PACKAGE))


@pytest.fixture(params=DEVICES)
def move(request):
    """Copies an array to the simulator, or to the GPU if there is one."""
    return (opbook.sim if request.param == "sim" else importlib.import_module("cupy")).asarray
