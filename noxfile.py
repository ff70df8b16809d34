"""The project's nox sessions. `./nox -l` lists them."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nox

nox.options.sessions = ["cookbook", "tests", "docs", "lint"]
nox.options.reuse_venv = "yes"
nox.options.default_venv_backend = "uv|venv"
os.environ.setdefault("UV_NATIVE_TLS", "1")  # Trust the system's certificates, as pip does.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # uv leaves bytecode to the first import.
# pip takes a CPU build of PyTorch where it has been set up with one. uv would fetch 3 GB of CUDA.
session_with_torch = nox.session(venv_backend="venv")

ROOT = Path(__file__).parent
PROJECT = nox.project.load_toml(ROOT / "pyproject.toml")
WHEEL_INPUTS = [
    "pyproject.toml",
    "CMakeLists.txt",
    "cmake",
    "include",
    "src",
    "exercises",
    "starter",
]
CXX_FOLDERS = ["include", "src", "cookbook", "exercises", "starter", "tests", "benchmarks", "docs"]
IN_PARALLEL = ["--numprocesses=auto", "--maxprocesses=4"]
PYTHONS = ["3.11", "3.15"]  # The oldest and the newest that are supported.
TORCHES = ["2.11", "2.16"]

# With a sanitizer, GCC warns of things that are not so.
SANITIZER_FLAGS = ["-g1", "-w", "-fno-omit-frame-pointer", "-fno-sanitize-recover=all"]
# Each sanitizer's runtime, which is also the marker of its tests. The tests of the checker and of
# the simulator's findings go out of bounds on purpose, so they have neither marker.
SANITIZERS = {"address,undefined": "asan", "thread": "tsan"}


def files_under(names: list[str]) -> list[Path]:
    paths = [path for name in names for path in (ROOT / name, *(ROOT / name).rglob("*"))]
    leavings = re.compile(r"/__pycache__/|/[.]|[.]ipynb$")
    return sorted(
        p for p in paths if p.is_file() and not leavings.search(p.relative_to(ROOT).as_posix())
    )


def digest_of(names: list[str]) -> str:
    digest = hashlib.sha256()
    for path in files_under(names):
        digest.update(os.fsencode(path.relative_to(ROOT)) + b"\0" + path.read_bytes())
    return digest.hexdigest()[:16]


def wheel(session: nox.Session, sanitize: str = "", with_chapters: bool = False) -> Path:
    """opbook's wheel. It is built once for each state of the sources, and sessions share it.

    It holds the chapters too, for `opbook new`. An edit to one counts only if `with_chapters`.
    """
    code = "import sys; print(sys.implementation.cache_tag)"
    python = str(session.run("python", "-c", code, silent=True, log=False)).strip()
    folder = (
        ROOT / ".nox" / "_wheel" / f"{python}{sanitize and '-'}{sanitize}" / digest_of(WHEEL_INPUTS)
    )
    chapters = folder / digest_of(["cookbook"])
    is_new = not any(folder.glob("*.whl"))
    if is_new or (with_chapters and not chapters.exists()):
        session.log("Compiling opbook's runtime. This takes about a minute, once.")
        if is_new:
            shutil.rmtree(folder.parent, ignore_errors=True)
        settings = ["-Ccmake.define.OPBOOK_WERROR=ON"] if os.environ.get("CI") == "true" else []
        if sanitize:
            flags = " ".join([f"-fsanitize={sanitize}", *SANITIZER_FLAGS, "-O1"])
            settings = [f"-Ccmake.define.CMAKE_CXX_FLAGS={flags}", "-Ccmake.build-type=None"]
        session.install("build[uv]")
        build = ["python", "-m", "build", "--wheel", "--installer=uv", f"--outdir={folder}"]
        session.run(*build, *settings, silent=True)
        chapters.touch()
    return next(folder.glob("*.whl"))


def install(session: nox.Session, *groups: str, sanitize: str = "") -> None:
    """Install this checkout of opbook, and some dependency groups; "nvcc" only if it is needed."""
    if sys.platform != "linux" or shutil.which("nvcc"):
        groups = tuple(group for group in groups if group != "nvcc")
    built = wheel(session, sanitize)
    # Every state of the sources has the same version, so pip would keep the copy that it has.
    session.install("--force-reinstall", "--no-deps", str(built))
    session.install(f"{built}[plot]", *nox.project.dependency_groups(PROJECT, *groups))


def real_mxnet(session: nox.Session, group: str) -> str:
    """A Python with that MXNet, which does not import beside a current NumPy."""
    python = ROOT / ".nox" / f"_{group}" / "bin" / "python"
    if not python.exists():
        old = sys.executable if sys.version_info[:2] == (3, 11) else "python3.11"
        session.run(old, "-m", "venv", python.parents[1], external=True)
    packages = nox.project.dependency_groups(PROJECT, group)
    session.run(python, "-m", "pip", "install", *packages, external=True, silent=True)
    return str(python)


def onnxruntime_headers(session: nox.Session) -> str:
    """Fetch conda-forge's package, since PyPI's has no headers."""
    prefix = ROOT / ".nox" / "_onnxruntime"
    if not (prefix / "include").exists():
        options = ["--yes", "--no-deps", "--override-channels", "--channel=conda-forge"]
        command = ["micromamba", "create", *options, f"--prefix={prefix}", "onnxruntime-cpp=*=*cpu"]
        session.run(*command, external=True, silent=True)
    return str(prefix)


@nox.session
def cookbook(session: nox.Session) -> None:
    """Compile each chapter, CUDA too, and run its notebooks and checks. Add `-- 01` for one."""
    install(session, "notebooks", "nvcc")
    session.run("python", "tools/run_cookbook.py", *session.posargs)


@nox.session
def tests(session: nox.Session) -> None:
    """Run the test suite. Arguments after `--` go to pytest."""
    install(session, "tests", "nvcc", "cupy")
    session.run("pytest", *(session.posargs or IN_PARALLEL))


@nox.session(python=PYTHONS)
def pythons(session: nox.Session) -> None:
    """Run the test suite on the oldest and the newest supported Python, which must be on PATH."""
    install(session, "tests", "nvcc", "cupy")
    no_cupy = ["--ignore=tests/device/test_cupy.py"] * (
        session.python == "3.15"
    )  # It has no wheel yet.
    session.run("pytest", *no_cupy, *(session.posargs or IN_PARALLEL))


@nox.session
@nox.parametrize("sanitize", list(SANITIZERS), ids=["address", "thread"])
def sanitizers(session: nox.Session, sanitize: str) -> None:
    """Run the runtime and the ops under ASan with UBSan, and under TSan. It needs GCC."""
    install(session, "tests", "nvcc", sanitize=sanitize)
    marker = SANITIZERS[sanitize]
    # Python itself is built with neither, so they must be loaded ahead of it.
    preloaded = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in (f"lib{marker}.so", "libstdc++.so")
    ]
    variables = {
        "CXX": " ".join(["env -u LD_PRELOAD g++", f"-fsanitize={sanitize}", *SANITIZER_FLAGS]),
        "LD_PRELOAD": ":".join(preloaded),
        # Neither Python nor an op library frees all at exit.
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
        "TSAN_OPTIONS": "halt_on_error=1:allocator_may_return_null=1:die_after_fork=0:"
        f"suppressions='{ROOT / 'tests' / 'tsan_suppressions.txt'}'",
        "OPENBLAS_NUM_THREADS": "1",  # TSan cannot see how NumPy's own threads wait.
        "OPBOOK_SIM_ROUTE": "source",  # nvcc cannot take this CXX.
        "UBSAN_OPTIONS": "print_stacktrace=1",
    }
    options = [
        "--capture=sys",
        f"-m={marker} and not unsanitized",
        *(session.posargs or IN_PARALLEL),
    ]
    session.run("pytest", *options, env=variables)


@nox.session
def lab(session: nox.Session) -> None:
    """Open the cookbook in JupyterLab. Arguments after `--` go to it."""
    install(session, "notebooks", "lab", "nvcc")
    code = (
        "import pathlib, sys; from opbook._cli.notebooks import write_notebooks\n"
        "for page in sys.argv[1:]: write_notebooks(pathlib.Path(page).parent)"
    )
    session.run("python", "-c", code, *ROOT.glob("cookbook/*/notebook.md"), log=False)
    session.log("Each page has an .ipynb beside it, which is yours. Delete one to get it afresh.")
    first = "--LabApp.default_url=/lab/tree/01_elementwise/notebook.ipynb"
    session.run("jupyter", "lab", "--ServerApp.root_dir=cookbook", first, *session.posargs)


@session_with_torch
def docs(session: nox.Session) -> None:
    """Build the site in docs/_build/html, running every page."""
    install(session, "docs", "hosts", "nvcc")
    session.run("sphinx-build", "-W", "--keep-going", "--fresh-env", "docs", "docs/_build/html")


@nox.session
def site(session: nox.Session) -> None:
    """Test the site that `docs` has built, in Chromium, which must be on PATH."""
    install(session, "site")
    session.run("pytest", "tests/site", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff, clang-format, mypy and import-linter."""
    session.install(
        *PROJECT["project"]["dependencies"], *nox.project.dependency_groups(PROJECT, "lint")
    )
    session.run("ruff", "check", ".", "nox")
    seen = str(session.run("ruff", "check", "--show-files", ".", silent=True)).splitlines()
    tracked = subprocess.check_output(["git", "ls-files", "*.py", "*.pyi"], text=True).splitlines()
    if unseen := [
        name for name in tracked if str(ROOT / name) not in seen and os.path.exists(name)
    ]:
        session.error(f"ruff does not read {', '.join(unseen)}")
    session.run("ruff", "format", "--check", ".", "nox")
    sources = [
        p
        for p in files_under(CXX_FOLDERS)
        if p.suffix in (".h", ".c", ".cc", ".cpp", ".cu", ".cuh")
    ]
    ours = [os.path.relpath(p) for p in sources if not p.is_relative_to(ROOT / "docs" / "_build")]
    session.run("clang-format", "--dry-run", "--Werror", *ours, log=False)
    session.run("mypy")
    session.run("lint-imports", "--no-cache", env={"PYTHONPATH": "src"})


@nox.session
def packaging(session: nox.Session) -> None:
    """Install opbook from a wheel, an sdist and git, and a copied chapter on top of each."""
    install(session, "tests", "nvcc")
    session.run(
        "pytest",
        "tests/packaging",
        *(session.posargs or IN_PARALLEL),
        env={"OPBOOK_WHEEL": str(wheel(session, with_chapters=True))},
    )


@session_with_torch
def oracle(session: nox.Session) -> None:
    """Compare the cookbook's ops with PyTorch's and real MXNet's. MXNet needs Python 3.11."""
    install(session, "oracle")
    variables = {"MXNET_PYTHON": real_mxnet(session, "mxnet")}
    session.run("pytest", "tests/oracle", *session.posargs, env=variables)


@session_with_torch
def frameworks(session: nox.Session) -> None:
    """Run every op in each host but TensorFlow. It needs Python 3.11, for MXNet, and micromamba."""
    install(session, "tests", "hosts", "onnx", "notebooks", "nvcc")
    variables = {
        "OPBOOK_ONNXRUNTIME": os.environ.get("OPBOOK_ONNXRUNTIME") or onnxruntime_headers(session),
        "MXNET_PYTHON": real_mxnet(session, "mxnet"),
        "MXNET2_PYTHON": real_mxnet(session, "mxnet2"),
    }
    session.run("pytest", "tests/frameworks", *(session.posargs or IN_PARALLEL), env=variables)


@nox.session
def tensorflow(session: nox.Session) -> None:
    """Run every op in TensorFlow."""
    install(session, "tests", "tensorflow")
    session.run("pytest", "tests/tensorflow_host", *(session.posargs or IN_PARALLEL))


@nox.session
def arm(session: nox.Session) -> None:
    """Cross-compile for Arm Linux, and test under qemu. Arguments after `--` go to pytest."""
    session.install("uv")
    session.run("python", "tools/run_arm.py", ROOT / ".nox" / "_arm", *session.posargs)


@session_with_torch
def manylinux(session: nox.Session) -> None:
    """Build a manylinux wheel in dist/, and test it with no compiler on PATH, and then with one."""
    session.install("auditwheel", "patchelf", *nox.project.dependency_groups(PROJECT, "oracle"))
    folder = Path(session.create_tmp()) / "repaired"
    shutil.rmtree(folder, ignore_errors=True)
    session.run("auditwheel", "repair", "--wheel-dir", folder, wheel(session, with_chapters=True))
    (repaired,) = folder.glob("*.whl")
    session.install("--force-reinstall", "--no-deps", str(repaired))
    session.install(str(repaired))
    bare = ["env", "-u", "CXX", f"PATH={session.bin}", "pytest"]
    session.run(*bare, "tests/packaging/without_a_compiler.py", external=True)
    session.run("pytest", "tests/call/test_c_api.py")
    shutil.copytree(folder, ROOT / "dist", dirs_exist_ok=True)


@session_with_torch
def gpu_simulated(session: nox.Session) -> None:
    """Run the command for a GPU machine, build and all, with the simulator in the GPU's place."""
    needs = [*PROJECT["project"]["dependencies"], *PROJECT["build-system"]["requires"]]
    groups = ["tests", "notebooks", "frameworks", *["nvcc"] * (not shutil.which("nvcc"))]
    session.install(*needs, *nox.project.dependency_groups(PROJECT, *groups))
    options = ["--simulate", "--minutes=40", *session.posargs]
    session.run("python", "tools/run_gpu.py", "build/gpu/simulated", *options)


@nox.session
@nox.parametrize("version", TORCHES, ids=TORCHES)
def torches(session: nox.Session, version: str) -> None:
    """Run the tests of the PyTorch host on the oldest and the newest supported PyTorch."""
    install(session, "tests")
    session.install(f"torch=={version}.*")
    files = sorted(ROOT.glob("tests/frameworks/test_*torch*.py"))
    session.run("pytest", *files, *(session.posargs or IN_PARALLEL))


@nox.session
def gpu(session: nox.Session) -> None:
    """Test and time everything on a real GPU. Arguments after `--` go to tools/run_gpu.py."""
    install(session, "tests", "notebooks", "nvcc", "gpu")
    session.run("python", "tools/run_gpu.py", "build/gpu/results", "--installed", *session.posargs)


@nox.session
def seeds(session: nox.Session) -> None:
    """Check every op of the cookbook under 100 seeds, for false alarms. It is slow."""
    install(session, "notebooks", "nvcc")
    for notebook in sorted(ROOT.glob("cookbook/*/notebook.md")):
        session.run("opbook", "check", "--seeds=100", notebook.parent)


@session_with_torch
def false_alarms(session: nox.Session) -> None:
    """Check PyTorch's and JAX's own ops, which must pass. Arguments after `--` go to hunt.py."""
    install(session, "frameworks")
    for framework in ("torch", "jax"):
        session.run("python", "tools/false_alarms/hunt.py", framework, *session.posargs)


@session_with_torch
def shipped_bugs(session: nox.Session) -> None:
    """Check releases of kernel libraries that had a bug. Add `-- --save` to update the docs."""
    install(session, "frameworks")
    session.run("python", "tools/shipped_bugs/releases.py", *session.posargs)


@session_with_torch
def bench(session: nox.Session) -> None:
    """Measure speed against peers. Add `-- --save` to update the figures in the docs."""
    install(session, "bench", "hosts")
    variables = {"MXNET_PYTHON": real_mxnet(session, "mxnet")}
    session.run("python", "benchmarks/run.py", *session.posargs, env=variables)
