"""Every op of the cookbook that has a gradient, with one example call."""

import csv
import functools
import importlib
import runpy
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from helpers import ROOT, finite_differences

import opbook

CHAPTERS = sorted(page.parent for page in (ROOT / "cookbook").glob("*/notebook.md"))

# The rows of the hosts' table, which are read without building anything.
TABLE = list(csv.DictReader((ROOT / "docs" / "concepts" / "hosts.csv").read_text().splitlines()))
TENSORFLOW_COLUMNS = ["TensorFlow", "tf.function", "SavedModel", "tape of tape"]
OPS = [row["op"] for row in TABLE]
PART_TWO = OPS[OPS.index("rms_norm") :]


def thorough_if(is_slow, *values):
    return pytest.param(*values, marks=[pytest.mark.thorough] * is_slow)


def every_third(names):
    """All of them, of which .ci/run takes a third."""
    return [thorough_if(i % 3 > 0, name) for i, name in enumerate(names)]


def cosines(like):
    return np.cos(np.arange(np.prod(like.shape, dtype=int))).reshape(like.shape)


@dataclass
class Case:
    chapter: object
    op: opbook.Op
    inputs: list
    fixed: list  # the inputs that have no gradient, which follow the others
    aux: list
    params: dict
    is_python: bool
    is_random: bool

    @property
    def rest(self):
        return self.fixed + self.aux

    @property
    def keywords(self):
        return self.params | {"train": True} | ({"key": 5} if self.is_random else {})

    def on_numpy(self, inputs=None, **keywords):
        """The output, the gradients for a dy of cosines, and the new aux arrays."""
        aux = [x.copy() for x in self.aux]
        y, pullback = opbook.vjp(
            lambda *xs: self.op(*xs, *self.fixed, *aux, **self.keywords | keywords),
            *(inputs or self.inputs),
        )
        return [y, *pullback(cosines(y)), *aux]


def second_by_differences(case):
    def first(x):
        return case.on_numpy([x, *case.inputs[1:]])[1] ** 2

    return [finite_differences(first, case.inputs[0])]


@functools.cache
def cases():
    found = {}
    for chapter in CHAPTERS:
        library = opbook.build(chapter)
        sys.path.append(str(chapter))
        for name, calls in runpy.run_path(str(chapter / "examples.py"))["EXAMPLES"].items():
            if calls[0].get("skip") == "gradient":
                continue
            module = (
                name.endswith("_py") and importlib.import_module(f"{name[:-3]}_custom_op").__name__
            )
            op = opbook.get_op(f"{module}::{name}") if module else library[name]
            arrays = {k: v for k, v in calls[0].items() if isinstance(v, np.ndarray)}
            params = {
                k: v
                for k, v in calls[0].items()
                if k not in {*arrays, "reference", "reference_grad", "skip", "train"}
            }
            signature = op.instance(**params)._parsed.signature
            inputs, aux = (
                [arrays[a.name] for a in signature.inputs if a.aux == is_aux]
                for is_aux in (False, True)
            )
            count = sum(
                not a.no_grad and arrays[a.name].dtype.kind == "f" for a in signature.inputs
            )
            groups = inputs[:count], inputs[count:], aux
            found[name] = Case(chapter, op, *groups, params, bool(module), signature.random)
    return found
