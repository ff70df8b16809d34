"""The builds for a device: when they are made, what goes into them, and how they fail."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from helpers import CHAPTER_01, NATIVE, formula_source, raises, run_python

import opbook
from opbook import sim
from opbook._base import driver
from opbook._build import architectures

REGISTER = """#include <opbook/op.h>
OPBOOK_REGISTER_OP(fill).set_forward([](const opbook::ForwardCall& call) { *call.outputs[0].dptr<double>() = -1; });
"""
EXTEND = """#include <opbook/op.h>
#include "value.cuh"
__global__ void Fill(double* y) { *y = kValue; }
OPBOOK_EXTEND_OP(fill).set_forward([](const opbook::ForwardCall& call) {
  Fill<<<1, 1, 0, call.ctx.stream()>>>(call.outputs[0].dptr<double>());
});
"""
ONE = sim.asarray(1.0)


@pytest.fixture(autouse=True)
def one_architecture(monkeypatch):
    monkeypatch.setenv("OPBOOK_CUDA_ARCHS", "80")


def project(folder, extend=EXTEND, value="constexpr double kValue = 1;"):
    folder.mkdir(exist_ok=True)
    for name, text in {"fill.cc": REGISTER, "fill.cu": extend, "value.cuh": value}.items():
        (folder / name).write_text(text)
    return folder


def test_the_cpu_never_waits_for_a_device_build(tmp_path, capsys):
    library = opbook.build(project(tmp_path), verbose=True)
    assert library.fill(1.0) == -1 and "fill.cu" not in capsys.readouterr().err
    assert library.fill(ONE).item() == 1
    assert "fill.cu" in capsys.readouterr().err


def test_an_edit_to_cuda_code_alone_takes_effect(tmp_path):
    used, unused = opbook.build(project(tmp_path)), opbook.build(tmp_path, name="unused")
    assert used.fill(ONE).item() == 1
    new = opbook.build(project(tmp_path, value="constexpr double kValue = 2;"))
    assert (new.fill(ONE).item(), used.fill(ONE).item()) == (2, 1)
    assert opbook.get_op(f"{new.name}::fill") is new.fill
    with raises(opbook.BuildError, "sources of unused have changed", "opbook.build again"):
        unused.fill(ONE)


def test_an_old_op_never_gets_a_new_formulas_kernel(tmp_path):
    file = tmp_path / "f.cc"
    file.write_text(formula_source("f", "x + 1"))
    old = opbook.build(file)
    file.write_text(formula_source("f", "x + 2"))
    with raises(opbook.BuildError, "have changed"):
        old.f(ONE)
    assert opbook.build(file).f(ONE).item() == 3


def test_the_cuda_build_has_every_architecture_and_needs_no_driver(tmp_path, monkeypatch):
    monkeypatch.delenv("OPBOOK_CUDA_ARCHS")
    monkeypatch.setattr(driver, "local_architectures", list)
    library = opbook.build(project(tmp_path), device="cuda")
    assert [(k.kernel, k.architecture) for k in opbook.cuda.kernel_resources(library)] == [
        ("Fill", f"sm_{number}") for number in (75, 80, 90)
    ]
    copy = shutil.copy(library.path, tmp_path / "libcopy.so")
    assert "libcud" not in subprocess.check_output(["readelf", "-d", copy], text=True)
    assert run_python(f"print(opbook.load({str(copy)!r}).fill(1.0))", CXX="false") == "-1.0"
    plain = opbook.build(tmp_path, name="plain", device="cuda", cuda_flags=["--no-compress"])
    assert (
        re.findall(rb"\.target (sm_\d+)\n\.address_size", plain.path.read_bytes())[-1] == b"sm_90"
    )
    with raises(NotImplementedError, "fill: has no CUDA kernel", "make the op with opbook.build"):
        opbook.load(copy).fill(ONE)


def test_the_builtin_ops_compile_with_nvcc():
    kernels = {
        k.kernel.partition("<")[0]
        for k in opbook.cuda.kernel_resources(opbook._library.library.BUILTIN)
    }
    assert kernels == {"ForEachKernel", "MultiplyKernel"}
    assert (
        not opbook._library.device_builds.builds_of(opbook._library.library.BUILTIN._core)
        .built("cuda")
        .failures
    )


def test_with_no_nvcc_it_builds_for_the_cpu_and_says_so_once(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("OPBOOK_NVCC", "none")
    for device in ("cpu", "cuda"):
        library = opbook.build(project(tmp_path), device=device)
    assert capsys.readouterr().err.count("no nvcc was found") == 1
    assert (library.fill(1.0), library.fill(ONE).item()) == (-1, 1)
    with raises(opbook.BuildError, "needs nvcc", "pip install"):
        opbook.cuda.kernel_resources(library)


@pytest.mark.parametrize(
    ("variable", "value"), [("OPBOOK_NVCC", "/no/such"), ("OPBOOK_CUDA_ARCHS", "80;$(id)")]
)
def test_bad_settings_are_named(tmp_path, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with raises(opbook.BuildError, variable, value):
        opbook.build(project(tmp_path), device="cuda")


def test_an_unknown_device_is_refused(chapter):
    with raises(ValueError, "build: device must be", "'gpu'"):
        opbook.build(CHAPTER_01, device="gpu")
    with raises(ValueError, "quadratic: device must be", "'cuda:x'"):
        chapter.quadratic(1.0, device="cuda:x")


def test_paths_and_macros_stay_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "my öps, $(touch made) `touch made` it's"
    project(folder, "\ufeff" + EXTEND.replace("\n", "\r\n"), "#include <extra.h>")
    (folder / "inc").mkdir()
    (folder / "inc" / "extra.h").write_text("constexpr double kValue = sizeof(TEXT);")
    settings = {"include_dirs": [folder / "inc"], "flags": ['-DTEXT="a, $(touch made)"']}
    library = opbook.build(folder, name="odd", device="cuda", **settings)
    assert library.fill(ONE).item() == 17
    assert not list(tmp_path.rglob("made")) and not list(library.path.parents[2].rglob("made"))


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("#include <cublas_v2.h>", ["the simulator lacks cuBLAS", "value.cuh:1", "<cublas_v2.h>"]),
        ("#include <cub/cub.cuh>", ["the simulator lacks CUB"]),
        ("#include <cooperative_groups.h>", ["the simulator lacks cooperative groups"]),
        ('\n__device__ void F() { asm volatile("exit;"); }', ["value.cuh:2", "lacks inline PTX"]),
        (
            "void F(cudaStream_t* s) { cudaStreamCreate(s); }",
            ["lacks cudaStreamCreate", "value.cuh:1"],
        ),
        (
            "__global__ void K() {}\nvoid F() { K<<<1, 1>>(); }",
            ["value.cuh:2", "expected a launch"],
        ),
        ("constexpr double kValue = nothing;", ["value.cuh:1", "nothing"]),
    ],
)
def test_what_the_source_route_lacks_is_refused_by_name(tmp_path, monkeypatch, code, words):
    monkeypatch.setenv("OPBOOK_SIM_ROUTE", "source")
    library = opbook.build(project(tmp_path, value=code))
    with pytest.raises(opbook.BuildError) as caught:
        library.fill(ONE)
    assert all(word in str(caught.value).partition("\n")[0] for word in words), caught.value
    assert library.fill(1.0) == -1


def test_an_op_that_only_nvcc_can_compile_still_loads(tmp_path):
    file = tmp_path / "one.cu"
    file.write_text("#include <cooperative_groups.h>\n" + (NATIVE / "cuda_launches.cu").read_text())
    library = opbook.build(file)
    assert library.launch_with(np.float32(2)) == 4
    assert library.launch_with(sim.asarray(2, np.float32)).item() == 4


def test_a_cc_file_can_call_a_launcher_in_a_cu_file(tmp_path):
    (tmp_path / "op.cc").write_text("""#include <cuda_runtime.h>
#include <opbook/op.h>
void Launch(double* y, cudaStream_t stream);
OPBOOK_REGISTER_OP(fill).set_forward([](auto& call) { Launch(call.outputs[0].template dptr<double>(), call.ctx.stream()); }, "cuda");
""")
    (tmp_path / "kernel.cu").write_text("""__global__ void Fill(double* y) { *y = 5; }
void Launch(double* y, cudaStream_t stream) { Fill<<<1, 1, 0, stream>>>(y); }
""")
    library = opbook.build(tmp_path, device="cuda")
    assert library.fill(ONE).item() == 5
    with raises(NotImplementedError, "fill: has no kernel for device 'cpu'", "cuda"):
        library.fill(1.0)


def test_a_formula_that_calls_the_host_stays_on_the_cpu(tmp_path, capsys):
    (tmp_path / "a.cc").write_text("int Host() { return 7; }\n" + formula_source("a", "Host() * x"))
    (tmp_path / "b.cc").write_text(
        formula_source("b", "2 * x").replace("F", "G").replace("GORM", "FORM")
    )
    library = opbook.build(tmp_path, device="cuda")
    assert re.search("a formula stays on the CPU: .*a.cc.*Host", capsys.readouterr().err)
    assert (library.a(1.0), opbook.load(library.path, name="whole").a(1.0)) == (7, 7)
    kernels = str(opbook.cuda.kernel_resources(library))
    assert "FormulaLaunches<G" in kernels and "FormulaLaunches<F" not in kernels


def test_nvcc_errors_lead_with_the_line(tmp_path):
    with pytest.raises(opbook.BuildError, match=r"\A.*value.cuh\(1\): error.*nothing"):
        opbook.build(project(tmp_path, value="constexpr double kValue = nothing;"), device="cuda")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("OP(fill)", "OP(fil)", "fil: OPBOOK_EXTEND_OP names it, but no source registers it"),
        (
            "set_forward([](const opbook::Forward",
            "set_backward([](const opbook::Backward",
            "sets FBackward, but the op itself has none",
        ),
    ],
)
def test_an_extension_must_fit_its_op(tmp_path, old, new, words):
    with raises(opbook.BuildError, words):
        opbook.build(project(tmp_path, EXTEND.replace(old, new)), device="sim")


@pytest.mark.parametrize(
    ("gpus", "least", "expected"),
    [
        ([], 0, "75 80 90"),
        ([], 86, "86 90"),
        ([86], 0, "86"),
        ([75, 90], 80, "90"),
        ([130], 0, "120"),
    ],
)
def test_a_build_is_for_the_gpus_that_are_here(monkeypatch, gpus, least, expected):
    monkeypatch.delenv("OPBOOK_CUDA_ARCHS")
    monkeypatch.setattr(driver, "local_architectures", lambda: gpus)
    assert architectures.for_this_machine(least, [75, 80, 86, 90, 120]) == expected.split()


def test_an_op_states_the_least_architecture_that_it_needs(tmp_path, monkeypatch):
    value = """OPBOOK_MIN_CUDA_ARCH(86);
    #ifdef __CUDA_ARCH__
    static_assert(__CUDA_ARCH__ >= 860);
    #endif
    constexpr double kValue = 4;"""
    folder = project(tmp_path, value=f"#include <opbook/op.h>\n{value}")
    assert opbook.build(folder).fill(ONE).item() == 4
    with raises(opbook.BuildError, "OPBOOK_CUDA_ARCHS must list 86 or later"):
        opbook.build(folder, device="cuda")
    monkeypatch.delenv("OPBOOK_CUDA_ARCHS")
    for gpus, words in [([75], "must be sm_86 or later; got sm_75"), ([60], "got sm_60")]:
        monkeypatch.setattr(driver, "local_architectures", lambda gpus=gpus: gpus)
        with raises(opbook.BuildError, words):
            opbook.build(folder, device="cuda")
    monkeypatch.setattr(driver, "local_architectures", lambda: [89])
    kernels = opbook.cuda.kernel_resources(opbook.build(folder, device="cuda"))
    assert [kernel.architecture for kernel in kernels] == ["sm_89"]


def test_nvcc_looks_past_a_launcher_such_as_ccache(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "env g++")
    (tmp_path / "fill.cc").write_text(REGISTER)
    (tmp_path / "value.cuh").write_text("constexpr double kValue = 7;")
    (tmp_path / "fill.cu").write_text(EXTEND)
    assert len(opbook.cuda.kernel_resources(opbook.build(tmp_path, device="cuda"))) == 1
