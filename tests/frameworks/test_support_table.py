"""Every op of the cookbook through every host. Each cell of the docs' table is one test."""

import pytest
from cookbook_cases import PART_TWO, TABLE, TENSORFLOW_COLUMNS, cases, thorough_if
from helpers import ROOT, assert_close, run_python
from routes import ROUTES

SAMPLE = (
    "rms_norm",
    "rope",
    "attention",
    "cross_entropy",
)  # For .ci/run: of Part II, and of ONNX's cells.
CELLS = [(row["op"], route, row[route]) for row in TABLE for route in ROUTES]


def test_the_table_is_whole():
    assert [row["op"] for row in TABLE] == list(cases())
    assert list(TABLE[0]) == ["op", *ROUTES, *TENSORFLOW_COLUMNS]


def test_only_what_needs_python_is_left_out():
    """An n/a is no test: such an op has no library to give to MXNet, C or ONNX Runtime."""
    for name, route, told in CELLS:
        assert (told == "n/a") == (
            cases()[name].is_python and route in ("MXNet", "C", "ONNX Runtime")
        )


@pytest.mark.parametrize(
    ("name", "route", "told"),
    [
        thorough_if(name not in SAMPLE and (name in PART_TWO or "ONNX" in rest[0]), name, *rest)
        for name, *rest in CELLS
        if rest[1] != "n/a"
    ],
)
def test_it_is_right_or_refused(name, route, told, x64):
    case = cases()[name]
    if told == "refused":
        with pytest.raises(
            Exception,
            match=r"cannot be differentiated|Call opbook\.to_jax|instance with state|no forward-mode",
        ):
            ROUTES[route](case)
    else:
        assert told == "yes"
        for got, expected in zip(*ROUTES[route](case), strict=True):
            by_differences = any(word in route for word in ("second", "of grad", "jvp"))
            assert_close(got, expected, 1e-6 if by_differences else 1e-11)


def test_the_chapters_page_on_hosts():
    page = ROOT / "cookbook" / "05_frameworks" / "hosts.md"
    code = "import pathlib, run_cookbook; print(run_cookbook.run_notebook(pathlib.Path(%r)))"
    assert run_python(code % str(page), 600, PYTHONPATH=str(ROOT / "tools")).endswith("cells")
