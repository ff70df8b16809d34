import importlib
import importlib.util
from pathlib import Path

import pytest

import opbook

PACKAGE = "gpu_ops"
PYTHON_OPS = ["softmax"]
ROUTES = ["built", "installed"] if importlib.util.find_spec(PACKAGE) else ["built"]


@pytest.fixture(scope="session", params=ROUTES)
def ops(request):
    """The ops by name: as opbook.build makes them and, once pip has installed it, as a package."""
    if request.param == "installed":
        return vars(importlib.import_module(PACKAGE))
    library = opbook.build(Path(__file__).parent.parent)
    found = {name: library[name] for name in library}
    for name in PYTHON_OPS:
        module = importlib.import_module(f"{name}_custom_op")
        found[f"{name}_py"] = opbook.get_op(f"{module.__name__}::{name}_py")
    return found
