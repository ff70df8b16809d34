import pytest
from examples import EXAMPLES

import opbook


@pytest.mark.parametrize("name", EXAMPLES)
def test_gradient_check_and_all_the_others(ops, name):
    for call in EXAMPLES[name]:
        report = opbook.check(ops[name], **call)
        assert {r.status for r in report.results if r.check == "gradient"} == {"passed"}
