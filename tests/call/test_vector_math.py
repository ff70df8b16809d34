"""The functions of a formula, and the half types: their errors, and that they vectorise."""

import ml_dtypes
import numpy as np
import pytest
from helpers import CHAPTER_01, NATIVE, normal, raises
from scipy import special

import opbook
from opbook._build.toolchain import find_toolchain

pytestmark = [pytest.mark.asan, pytest.mark.tsan]


@pytest.fixture(params=["baseline", ""])
def tuned(request, monkeypatch):
    """Without fused multiply-add, and with all that this CPU has."""
    monkeypatch.setenv("OPBOOK_MAX_ISA", request.param)
    return opbook.build(NATIVE / "vector_math.cc")


@pytest.mark.parametrize(
    ("dtype", "low", "high"), [(np.float32, -104, 88.7), (np.float64, -745, 709.7)]
)
def test_error_of_exp_and_sigmoid(tuned, dtype, low, high):
    x = np.concatenate([np.linspace(low, high, 500_001), normal(500_000)]).astype(dtype)
    wide = x.astype(np.longdouble)
    for op, exact, bound in [
        (tuned.exp, np.exp(wide), 1.5),
        (tuned.sigmoid, 1 / (1 + np.exp(-wide)), 4),
    ]:
        assert (np.abs(op(x) - exact) / np.spacing(exact.astype(dtype))).max() < bound


def test_a_reduction_of_any_length_takes_each_term_once(tuned):
    for count in range(200):
        x = np.random.default_rng(count).integers(-99, 9, count).astype(np.float32)
        assert tuned.reduce(x).tolist() == [x.sum(), x.max(initial=-np.inf), count, 256 * count]


def test_a_reduction_of_floats_from_an_integer_does_not_compile(tmp_path):
    call = (
        "opbook::VectorReduce(9, 0, [](auto a, auto b) { return a + b; }, [](long) { return 0.5; })"
    )
    (tmp_path / "sum.cc").write_text(f"#include <opbook/op.h>\ndouble sum = {call};\n")
    with raises(opbook.BuildError, "would truncate the terms"):
        opbook.build(tmp_path / "sum.cc")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exp_and_sigmoid_at_the_extremes(tuned, dtype):
    x = np.tile(np.array([np.nan, np.inf, -np.inf, 1e30, -1e30, 800, -800, 0], dtype), 5)
    np.testing.assert_array_equal(tuned.exp(x), [np.nan, np.inf, 0, np.inf, 0, np.inf, 0, 1] * 5)
    np.testing.assert_array_equal(tuned.sigmoid(x), [np.nan, 1, 0, 1, 0, 1, 0, 0.5] * 5)
    np.testing.assert_array_equal(
        opbook.grad(tuned.sigmoid)(x), [np.nan, 0, 0, 0, 0, 0, 0, 0.25] * 5
    )


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_conversions_match_numpy_for_every_value_and_tie(tuned, dtype):
    halves = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        exact = halves.astype(np.float32)
        np.testing.assert_array_equal(tuned.widen(halves), exact)
        ties = (exact[:-1] / 2 + exact[1:] / 2).astype(np.float32)
        beyond = np.float32([65519, 65520, 1e6, 3.4e38, 1e-10])
        floats = np.concatenate(
            [exact, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), beyond]
        )
        expected = floats.astype(dtype)
        got = tuned.narrow(floats, np.empty(floats.shape, dtype))
        np.testing.assert_array_equal(got.astype(np.float32), expected.astype(np.float32))
    assert np.signbit(got[2**15].astype(np.float32))


@pytest.mark.unsanitized("instrumented loops do not")
def test_the_loops_vectorise(tmp_path, capfd):
    report = tmp_path / "report"
    if "clang" in str(find_toolchain(False).version):
        flags, text = ["-Rpass=loop-vectorize"], lambda: capfd.readouterr().err
    else:
        flags, text = [f"-fopt-info-vec-optimized={report}"], report.read_text
    source = CHAPTER_01 / "swiglu.cc"
    toolchain = find_toolchain(False)
    arguments = [*toolchain.compile_flags(".cc"), *flags, f"-I{opbook.get_include()}"]
    toolchain.run([*arguments, "-c", source, "-o", tmp_path / "a.o"], "compiling")
    loops = [line for line in text().splitlines() if "formula.h" in line and "loop" in line]
    assert len(loops) >= 4  # forward and backward, in float and in double


#: Each function in float64, and the most that ours may be off in float32, in ulps.
BOUNDS = {
    "exp": (np.exp, 1.5),
    "sigmoid": (special.expit, 4),
    "expm1": (np.expm1, 2),
    "log": (np.log, 1),
    "log1p": (np.log1p, 1.5),
    "sin": (np.sin, 2),
    "cos": (np.cos, 2),
    "atan": (np.arctan, 2),
    "tanh": (np.tanh, 3),
    "erf": (special.erf, 1.5),
    "softplus": (lambda x: np.logaddexp(x, 0), 2.5),
}
SPECIAL = np.float32([0, 1e-45, 0.5, 1, 2, 3, 2.5, 2**24 + 2, 3.4e38, np.inf, np.nan])
SPECIAL = np.concatenate([SPECIAL, -SPECIAL])
# Of all floats, this one is nearest to a multiple of pi / 2.
HARDEST_ANGLE = np.float32([16367173 * 2.0**72, 16367173 * 2.0**73])


def assert_within(got, exact, ulps):
    rounded = exact.astype(np.float32)
    is_usual = np.isfinite(rounded) & (exact != 0)
    np.testing.assert_array_equal(got[~is_usual], rounded[~is_usual])
    np.testing.assert_array_equal(np.signbit(got[exact == 0]), np.signbit(exact[exact == 0]))
    errors = np.abs(got - exact)[is_usual] / np.spacing(np.abs(rounded[is_usual]))
    assert errors.max() <= ulps


@pytest.mark.parametrize("name", BOUNDS)
def test_error_over_the_whole_range_of_float32(tuned, name):
    spread = np.arange(0, 2**32, 4093).astype(np.uint32).view(np.float32)
    x = np.concatenate([spread, 3 * normal(100_000, np.float32), SPECIAL, HARDEST_ANGLE])
    exact, ulps = BOUNDS[name]
    with np.errstate(all="ignore"):
        assert_within(tuned[name](x), exact(x.astype(float)), ulps)


def test_error_and_special_cases_of_pow(tuned):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 2**31, 500_000).astype(np.uint32).view(np.float32)
    near_one = 1 + rng.normal(0, 1e-3, 100_000).astype(np.float32)
    with np.errstate(all="ignore"):
        for base in (x, near_one):  # The results cover the whole range too.
            y = (rng.uniform(-105, 90, base.size) / np.log(base)).astype(np.float32)
            assert_within(tuned.pow(base, y), base.astype(float) ** y.astype(float), 1)
        x, y = (grid.ravel() for grid in np.meshgrid(SPECIAL, SPECIAL))
        assert_within(tuned.pow(x, y), x.astype(float) ** y.astype(float), 1)
    assert tuned.pow(np.float32([2, -3, 10]), np.float32([3, 3, 7])).tolist() == [8, -27, 1e7]


def test_adding_to_a_half_says_to_sum_in_float(tmp_path):
    source = "#include <opbook/op.h>\nvoid Add(opbook::bfloat16& sum) { sum += 1.0f; }\n"
    (tmp_path / "sum.cc").write_text(source)
    with raises(opbook.BuildError, "only store. Sum in float"):
        opbook.build(tmp_path / "sum.cc")
