import os

import pytest

# A cache of PyTorch's own, so that nothing compiled earlier can hide a fault.
os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.path.join(os.environ["OPBOOK_CACHE_DIR"], "inductor")
os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"


def pytest_collection_modifyitems(items):
    for item in items:  # The frameworks warn of each other's deprecations.
        item.add_marker(
            pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
        )


@pytest.fixture(scope="session")
def ops():
    from cookbook_cases import cases

    return type("Ops", (), {name: staticmethod(case.op) for name, case in cases().items()})


@pytest.fixture
def x64():
    import jax

    with jax.enable_x64(True):
        yield
