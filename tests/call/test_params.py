import inspect
import locale
import shutil
import subprocess
from typing import Literal

import ml_dtypes
import numpy as np
import pytest
from helpers import CHAPTER_01, raises, run_python
from hypothesis import given
from hypothesis import strategies as st

pytestmark = pytest.mark.asan

DEFAULTS = {
    "f32": 0.5, "f64": 0.1, "i32": 3, "i64": 4, "flag": 0, "text": 3, "mode": 20, "level": 1,
    "kernel": 13, "axes": 0, "scales": 4.5, "maybe_int": -1, "maybe_float": 1.5, "maybe_flag": -1,
    "maybe_mode": -1, "maybe_shape": -1, "lambda_": 7, "key_": 8,
}  # fmt: skip


def received(params, **given):
    return dict(zip(DEFAULTS, params.echo(**given), strict=True))


def test_defaults_reach_the_struct(params):
    assert received(params) == DEFAULTS


@pytest.mark.parametrize(
    ("name", "spellings", "expected"),
    [
        ("f32", [0.1, np.float32(0.1), "0.1", "1e-1"], np.float32(0.1)),
        (
            "f64",
            [1, 1.0, np.int8(1), np.float16(1), ml_dtypes.bfloat16(1), np.array(1.0), " +1 "],
            1,
        ),
        ("f64", [np.longdouble(2.5), np.float64(2.5)], 2.5),
        ("f64", [np.inf, "inf"], np.inf),
        ("f64", [10**30], 1e30),
        ("i32", [-5, -5.0, np.int64(-5), "-5"], -5),
        ("i64", [2**63 - 1, np.uint64(2**63 - 1), str(2**63 - 1)], (2**63 - 1) % 1000003),
        ("flag", [True, 1, np.True_, "True", "true", "1"], 1),
        ("flag", [False, 0, "False", "0"], 0),
        ("text", ["né", np.str_("né")], 3),
        ("text", ["None"], 4),
        ("mode", ["sum"], 10),
        ("level", ["high"], 2),
        (
            "kernel",
            [(3, 4), [3, 4], np.array([3, 4]), "(3, 4)", "[3,4]", range(3, 5), (3.0, 4)],
            11,
        ),
        ("axes", [-2, (-2,), "(-2,)", [np.int16(-2)], "-2"], -2),
        ("axes", [(), [], "()"], 0),
        ("scales", [(1, 0.25), "(1, .25)", np.float32([1, 0.25])], 1.5),
        ("maybe_int", [6, "6"], 6),
        ("maybe_float", [None, "None"], -1),
        ("maybe_flag", [False], 0),
        ("maybe_mode", ["sum"], 10),
        ("maybe_mode", [None, "None"], -1),
        ("maybe_shape", [(0, 2)], 4),
        ("lambda_", [2], 2),
        ("key_", [3], 3),
    ],
)
def test_each_spelling_gives_the_same_bits(params, name, spellings, expected):
    for spelling in spellings:
        assert received(params, **{name: spelling}) == DEFAULTS | {name: expected}


@pytest.mark.parametrize(
    ("name", "value", "error", "expected", "got"),
    [
        ("f32", 1.5, ValueError, "to 1", "1.5"),
        ("f32", np.nan, ValueError, "a 32-bit float from 0.1", "nan"),
        ("maybe_float", 1e39, ValueError, "a 32-bit float, or None", "1e+39"),
        ("f64", "1,5", TypeError, "a float", "'1,5'"),
        ("f64", None, TypeError, "a float", "None"),
        ("f64", True, TypeError, "a float", "True"),
        ("f64", 1j, TypeError, "a float", "1j"),
        ("f64", 10**400, TypeError, "a float", "1000"),
        ("f64", np.ones((2, 2)), TypeError, "a float", "array("),
        ("i32", 1.5, TypeError, "a 32-bit integer of at least -5", "1.5"),
        ("i32", -6, ValueError, "at least -5", "-6"),
        ("i32", 2**31, ValueError, "a 32-bit integer", "2147483648"),
        ("i64", 2**63, ValueError, "a 64-bit integer", "922337203685477"),
        ("i64", np.inf, ValueError, "a 64-bit integer", "inf"),
        ("flag", 2, TypeError, "a bool", "2"),
        ("flag", "yes", TypeError, "a bool", "'yes'"),
        ("text", 3, TypeError, "a string", "3"),
        ("text", "a\0b", TypeError, "a string", "'a\\x00b'"),
        ("mode", "min", ValueError, "'sum' or 'max'", "'min'"),
        ("mode", 10, TypeError, "'sum' or 'max'", "10"),
        ("kernel", (3,), ValueError, "a tuple of 2 non-negative integers of at least 1", "(3,)"),
        ("kernel", (3, 0), ValueError, "at least 1", "(3, 0)"),
        ("maybe_shape", (-1,), ValueError, "non-negative", "(-1,)"),
        ("maybe_shape", (1,) * 33, ValueError, "a tuple", "(1, 1"),
        ("axes", [[1]], TypeError, "a tuple of 32-bit integers", "[[1]]"),
        ("axes", "(" * 10**5, TypeError, "a tuple", "'((("),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_value_is_refused_by_name(params, name, value, error, expected, got):
    with raises(error, f"echo: parameter '{name}' must be", expected, f"; got {got}"):
        params.echo(**{name: value})


def test_an_endless_value_is_refused_quickly(params):
    with raises(ValueError, "'axes' is longer than the limit"):
        params.echo(axes=range(10**15))


def test_unknown_and_missing_parameters(chapter, params):
    message = "quadratic: unknown parameter 'aa'. Did you mean 'a'? Parameters: a, b, c"
    for call in (lambda **p: chapter.quadratic(np.ones(1), **p), chapter.quadratic.instance):
        with raises(TypeError, message):
            call(aa=1)
    with raises(TypeError, "tell_dict: missing parameter 'count'", "from 1 to 9"):
        params.tell_dict(np.ones(1))
    with raises(TypeError, "unknown parameter 'cuont'. Did you mean 'count'?"):
        params.tell_dict(np.ones(1), cuont=1)
    with raises(TypeError, "takes 1 input (data); got 2. Pass parameters by name"):
        chapter.quadratic(np.ones(1), 2.0)


def test_a_cached_node_is_not_reused_for_a_different_value(params):
    axes = [1]
    assert received(params, axes=axes)["axes"] == 1
    axes[0] = 5
    assert received(params, axes=axes)["axes"] == 5
    assert not np.signbit(received(params, f64=0.0)["f64"])
    assert np.signbit(received(params, f64=-0.0)["f64"])
    assert received(params, i32=1)["i32"] == 1
    with raises(TypeError, "got True"):
        params.echo(i32=True)


@given(value=st.floats(allow_nan=False), items=st.lists(st.integers(-(2**31), 2**31 - 1)))
def test_dict_parses_back_to_the_same_values(params, value, items):
    attrs = params.echo.attrs(f64=value, axes=items)
    texts = {name + "_" * (name in ("lambda", "key")): text for name, text in attrs.dict.items()}
    assert params.echo.attrs(**texts).parsed == attrs.parsed
    assert (attrs.parsed.f64, attrs.parsed.axes) == (value, tuple(items))
    assert float(attrs.dict["f64"]) == value


def test_cxx_sees_the_same_dict(params):
    assert params.tell_dict.attrs(count=2.0).dict == {"count": "2", "shape": "(2,)"}
    with raises(ValueError, "count=2;shape=(2,);"):
        params.tell_dict(np.ones(1), count=2.0)


def test_a_decimal_comma_locale_changes_nothing(params, tmp_path, monkeypatch):
    if not shutil.which("localedef"):
        pytest.skip("localedef is not installed")
    source = tmp_path / "comma.def"
    source.write_text(
        'LC_NUMERIC\ndecimal_point ","\nthousands_sep "."\ngrouping 3\nEND LC_NUMERIC\n'
    )
    # A character map of its own, because a small system ships none.
    codes = "".join(f"<U{code:04X}> \\x{code:02x}\n" for code in range(128))
    (tmp_path / "map").write_text(f"<code_set_name> ASCII\nCHARMAP\n{codes}END CHARMAP\n")
    subprocess.run(
        ["localedef", "-c", "-f", tmp_path / "map", "-i", source, tmp_path / "comma"],
        capture_output=True,
    )
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    before = locale.setlocale(locale.LC_NUMERIC)
    try:
        locale.setlocale(locale.LC_NUMERIC, "comma")
        assert locale.localeconv()["decimal_point"] == ","
        assert received(params, f64="1234.5")["f64"] == 1234.5
        assert params.echo.attrs(f64=1234.25).dict["f64"] == "1234.25"
    finally:
        locale.setlocale(locale.LC_NUMERIC, before)


def test_signature_and_docstring(chapter, params, arrays):
    assert str(inspect.signature(chapter.quadratic)) == (
        "(data, *, a: float = 0.0, b: float = 0.0, c: float = 0.0, "
        "out=None, req='write', train=None, name=None, key=None, device=None)"
    )
    assert chapter.quadratic.__doc__.startswith("a*x^2 + b*x + c")
    assert "a : float, default 0.0\n    Coefficient of x^2." in chapter.quadratic.__doc__
    echo = inspect.signature(params.echo).parameters
    assert (echo["mode"].annotation, echo["mode"].default) == (Literal["sum", "max"], "max")
    assert echo["maybe_shape"].annotation == tuple[int, ...] | None
    assert str(inspect.signature(params.tell_dict)).startswith("(data, *, count: int, shape")
    assert str(inspect.signature(arrays.weighted_sum)).startswith("(scale, *items, out")
    assert str(inspect.signature(chapter.swiglu.instance())).startswith("(gate, up, *, out")


def test_an_instance_fixes_its_parameters(quadratic):
    layer = quadratic.instance(a=2, c="1")
    assert layer(np.array([3.0])) == 19
    assert layer.attrs.parsed.a == 2
    with raises(TypeError, "'a' was fixed by instance()"):
        layer(np.ones(1), a=3)


@pytest.mark.unemulated("it would time out")
@pytest.mark.unsanitized("a sanitizer holds on to freed memory")
def test_memory_is_flat_when_a_parameter_changes_at_every_call():
    growth = run_python(f"""
        import sys
        sys.path.append({str(CHAPTER_01)!r})
        import quadratic_custom_op
        lib, x = opbook.build({str(CHAPTER_01)!r}), np.ones(4)
        resident = lambda: int(open("/proc/self/statm").read().split()[1]) * 4096
        def work(count):
            for i in range(count):
                lib.quadratic_fb(x, a=float(i))
                if i % 10 == 0:
                    op = opbook.get_op(("quadratic_py", "quadratic")[i // 10 % 2])
                    opbook.grad(op.instance(a=float(i)))(x)
        work(10_000)
        before = resident()
        work(100_000)
        print(resident() - before)
    """)
    assert int(growth) < 1_000_000
