import importlib
import importlib.util
from pathlib import Path

import pytest

import opbook

PACKAGE = "elementwise_ops"
ROUTES = ["built", "installed"] if importlib.util.find_spec(PACKAGE) else ["built"]


@pytest.fixture(scope="session", params=ROUTES)
def ops(request):
    """The ops by name: as opbook.build makes them and, once pip has installed it, as a package."""
    if request.param == "installed":
        return vars(importlib.import_module(PACKAGE))
    library = opbook.build(Path(__file__).parent.parent)
    module = importlib.import_module("quadratic_custom_op")
    python_op = opbook.get_op(f"{module.__name__}::quadratic_py")
    return {name: library[name] for name in library} | {"quadratic_py": python_op}
