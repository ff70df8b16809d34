import pytest
from examples import EXAMPLES

from opbook.testing import assert_agrees_with_cpu, assert_checks_pass


@pytest.mark.parametrize("name", EXAMPLES)
def test_gradient_check_and_all_the_others(ops, name):
    assert_checks_pass(ops[name], EXAMPLES[name])


@pytest.mark.parametrize("name", EXAMPLES)
def test_cuda_kernels(built, move, name):
    assert_checks_pass(built[name], EXAMPLES[name], move, require=["value", "gradient"])
    assert_agrees_with_cpu(built[name], EXAMPLES[name], move)
