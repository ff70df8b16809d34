"""Rules about the source itself, which no linter holds."""

import ast
import re

import pytest
from cookbook_cases import CHAPTERS
from helpers import ROOT

from opbook._base import abi

PACKAGE = ROOT / "src" / "opbook"
HEADER = (ROOT / "include" / "opbook" / "abi.h").read_text()


def in_header(name):
    left, _, shift = re.search(rf"OPBOOK_{name} = (\d+( << \d+)?)", HEADER)[1].partition(" << ")
    return int(left) << int(shift or 0)


def test_the_constants_are_those_of_abi_h():
    assert [in_header(name.upper()) for name in abi.DTYPES] == list(range(len(abi.DTYPES)))
    assert f"(OPBOOK_{abi.DTYPES[-1].upper()} + 1)" in HEADER
    assert [in_header(f"REQ_{name.upper()}") for name in abi.REQ_NAMES] == [0, 1, 2, 3]
    assert f"OPBOOK_MAX_NDIM {abi.MAX_NDIM}\n" in HEADER
    assert [abi.NULL, abi.WRITE, abi.INPLACE, abi.ADD] == [0, 1, 2, 3]
    assert [in_header(f"RESOURCE_{name.upper()}") for name in abi.RESOURCES] == [0, 1]
    names = "ANY BOOL INT32 INT64 FLOAT32 FLOAT64 STRING ENUM SHAPE OPTIONAL HAS_DEFAULT TUPLE"
    for name in names.split():
        assert getattr(abi, name) == in_header(f"PARAM_{name}")


def test_every_module_and_class_says_what_it_is():
    kinds = ast.Module | ast.ClassDef
    missing = [
        f"{file.name} {getattr(node, 'name', '')}"
        for file in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, kinds) and not ast.get_docstring(node)
    ]
    assert not missing


def test_below_the_public_faces_nothing_imports_the_package_itself():
    """import-linter must ignore such imports, since it takes one of _core for one."""
    whole = re.compile(r"(?m)^ *(import opbook$|from opbook import (?!_core$))")
    files = [file for file in PACKAGE.glob("_[a-z]*/**/*.py") if "_cli" not in file.parts]
    assert len(files) > 100 and not [f.name for f in files if whole.search(f.read_text())]


@pytest.mark.parametrize("name", ["find_opbook.cmake", "bindings.cc", "tests/test_examples.py"])
def test_what_each_chapter_needs_to_stand_alone_is_the_same_in_all(name):
    assert len({(chapter / name).read_text() for chapter in CHAPTERS}) == 1


def test_the_readmes_example_is_the_one_that_the_front_page_runs():
    readme = (ROOT / "README.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", readme, re.S)
    assert example in (ROOT / "docs" / "index.md").read_text()
    assert f"[{len(list(ROOT.glob('exercises/*/*.*')))} exercises]" in readme
