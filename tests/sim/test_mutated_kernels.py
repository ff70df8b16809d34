"""A slip in a right kernel gets a verdict, which is the same in any order of the warps."""

import random
import re

import pytest
from cookbook_cases import thorough_if

from opbook import BuildError, sim
from opbook._learn.course import EXERCISES
from opbook._learn.exercise import Mistake

# None of these makes a loop endless.
SLIPS = [
    (r"__syncthreads\(\);", ";"),
    (r" < (?=\w+[;)])", " <= "),
    (r"\bif \([^{;]*?\) (?=[\w{])", ""),
    (r"threadIdx\.x", "blockIdx.x"),
    (r"\](?= [+]?= )", " - 1]"),
    (r"\](?=;)", " * 1000003]"),
    (r"0xffffffff", "0xffff"),
    (r"atomicAdd\(", "[](auto* to, auto x) { return *to += x; }("),
]


def mutants():
    for name, exercise in EXERCISES.items():
        text = re.sub(r"//.*", "", exercise.text(is_solved=True))
        for pattern, slip in SLIPS if 'extern "C" __global__' in text else ():
            for found in re.finditer(pattern, text):
                yield name, text[: found.start()] + slip + text[found.end() :], found[0]


SAMPLE = random.Random(0).sample(list(mutants()), 80)


@pytest.mark.parametrize("number", [thorough_if(i > 3, i) for i in range(len(SAMPLE))])
def test_a_mutant(number, tmp_path):
    name, text, original = SAMPLE[number]
    (file := tmp_path / f"{name}.cu").write_text(text)
    passes = set()
    for seed in range(3):
        try:
            with sim.settings(seed=seed):
                EXERCISES[name].grade(file)
            passes.add(True)
        except (Mistake, BuildError):
            passes.add(False)
    print(passes, text)
    assert passes == {False} if original.startswith(("__sync", "0xff")) else len(passes) == 1
