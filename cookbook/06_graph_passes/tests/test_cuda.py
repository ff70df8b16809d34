import numpy as np
import pytest
from examples import EXAMPLES

import opbook


def arguments(call, move):
    return {k: move(v.copy()) if isinstance(v, np.ndarray) else v for k, v in call.items()}


@pytest.mark.parametrize("name", EXAMPLES)
def test_cuda_kernels_pass_every_check(built, move, name):
    for call in EXAMPLES[name]:
        report = opbook.check(built[name], **arguments(call, move))
        assert {r.status for r in report.results if r.check in ("value", "gradient")} == {"passed"}


@pytest.mark.parametrize("name", EXAMPLES)
def test_cuda_kernels_agree_with_the_cpu(built, move, name):
    for call in EXAMPLES[name]:
        results = []
        for place in (np.asarray, move):
            given = arguments({k: v for k, v in call.items() if k != "reference"}, place)
            arrays = {k: v for k, v in given.items() if hasattr(v, "shape")}

            def f(*values, given=given, arrays=arrays):
                return built[name](**given | dict(zip(arrays, values, strict=True)), key=1)

            y, pullback = opbook.vjp(f, *arrays.values())
            results.append([y, *pullback(y * y), *arrays.values()])
        for on_cpu, on_device in zip(*results, strict=True):
            np.testing.assert_allclose(on_device.get(), on_cpu, 1e-10, 1e-12, equal_nan=False)
