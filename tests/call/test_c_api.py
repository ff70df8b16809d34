"""The runtime with no Python in the process, the device table, the ABI's layout, and nvcc."""

import subprocess
from pathlib import Path

import pytest
from helpers import CHAPTER_01, CXX, NATIVE, ROOT, STRICT

import opbook

FLAGS = ["-Wall", *STRICT, f"-I{opbook.get_include()}"]


def build_and_run(tmp_path, language, source, *arguments):
    runtime = Path(opbook.get_runtime_library())
    link = ["-x", "none", runtime, f"-Wl,-rpath,{runtime.parent}"]
    subprocess.run(
        [CXX, *language, *FLAGS, NATIVE / source, *link, "-o", tmp_path / "a"], check=True
    )
    done = subprocess.run([tmp_path / "a", *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "all passed\n")


def test_c_program_calls_and_differentiates_ops(tmp_path, chapter, stateful):
    build_and_run(
        tmp_path, ["-x", "c", "-std=c99", "-pedantic"], "c_api.c", chapter.path, stateful.path
    )


def test_runtime_reaches_memory_only_through_the_device_table(tmp_path):
    ops = opbook.build(NATIVE / "fake_ops.cc", flags=STRICT)
    build_and_run(tmp_path, ["-std=c++17"], "fake_device.cc", ops.path)


def test_abi_layout_is_frozen():
    subprocess.run([CXX, "-x", "c", *FLAGS, "-fsyntax-only", NATIVE / "abi_layout.c"], check=True)


@pytest.mark.unemulated("ldd cannot load a library for another CPU")
def test_runtime_and_libraries_need_neither_python_nor_each_other(chapter):
    for path in (opbook.get_runtime_library(), chapter.path):
        needs = subprocess.check_output(["ldd", path], text=True)
        assert "libc.so" in needs
        assert "libpython" not in needs and "libopbook" not in needs
    exported = subprocess.check_output(["nm", "-DC", "--defined-only", chapter.path], text=True)
    assert [
        line.split()[-1]
        for line in exported.splitlines()
        if "opbook" in line and "std::" not in line
    ] == ["opbook_library"]


def test_each_header_compiles_alone():
    headers = sorted(
        set((ROOT / "include/opbook").glob("*.h")) - {ROOT / "include/opbook/pybind.h"}
    )
    headers = [header for header in headers if "cuda" not in header.name]
    assert len(headers) > 10
    command = [CXX, "-std=c++17", *FLAGS, "-Wpedantic", "-fsyntax-only", "-x", "c++", *headers]
    subprocess.run(command, check=True)


def nvcc(tmp_path, *options):
    program = opbook.cuda.find_nvcc()
    if not program:
        pytest.skip("nvcc is not installed")
    flags = ["-std=c++17", "-Werror", "cross-execution-space-call", f"-I{opbook.get_include()}"]
    command = [program, *flags, f"-I{CHAPTER_01}", *options, "-ptx", NATIVE / "formula.cu"]
    return subprocess.run([*command, "-o", tmp_path / "a.ptx"], capture_output=True, text=True)


def test_formulas_and_their_derivatives_compile_as_device_code(tmp_path):
    done = nvcc(tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    kernels = (tmp_path / "a.ptx").read_text().split(".entry ")[1:]
    assert all("st.global" in kernel or "st.f32" in kernel for kernel in kernels)
    kernels = [kernel for kernel in kernels if kernel.startswith("_Z6Kernel")]
    assert len(kernels) == 42
    (quadratic,) = (k for k in kernels if "Quadratic" in k and "st.global.f32" in k)
    assert "fma.rn.f32" in quadratic and "fma.rn.f64" not in quadratic


def test_nvcc_refuses_a_formula_that_calls_the_host(tmp_path):
    done = nvcc(tmp_path, "-DCALL_THE_HOST")
    assert done.returncode != 0 and "OnlyOnTheHost" in done.stderr
