"""The project's tasks. `./nox -l` lists them."""

import hashlib
import os
import shutil
import sys
from pathlib import Path

import nox

nox.options.sessions = ["cookbook", "tests", "docs", "lint"]
nox.options.reuse_venv = "yes"

ROOT = Path(__file__).parent
PROJECT = nox.project.load_toml(ROOT / "pyproject.toml")
WHEEL_INPUTS = ["pyproject.toml", "CMakeLists.txt", "cmake", "include", "src"]
CXX_FOLDERS = ["include", "src", "cookbook", "tests", "benchmarks", "docs"]
IN_PARALLEL = ["--numprocesses=auto", "--maxprocesses=4"]


def files_under(names: list[str]) -> list[Path]:
    paths = [path for name in names for path in (ROOT / name, *(ROOT / name).rglob("*"))]
    return sorted(p for p in paths if p.is_file() and p.parent.name != "__pycache__")


def wheel(session: nox.Session) -> Path:
    """opbook's wheel. It is built once for each state of the sources, and every task shares it."""
    digest = hashlib.sha256(sys.version.encode())
    for path in files_under(WHEEL_INPUTS):
        digest.update(os.fsencode(path.relative_to(ROOT)) + b"\0" + path.read_bytes())
    folder = ROOT / ".nox" / "_wheel" / digest.hexdigest()[:16]
    if not list(folder.glob("*.whl")):
        session.log("Compiling opbook's runtime. This takes a minute or two, once.")
        shutil.rmtree(folder.parent, ignore_errors=True)
        strict = ["-Ccmake.define.OPBOOK_WERROR=ON"] if os.environ.get("CI") == "true" else []
        session.run("pip", "wheel", "--no-deps", "-w", folder, *strict, ".", silent=True)
    return next(folder.glob("*.whl"))


def install(session: nox.Session, *groups: str) -> None:
    """Install this checkout of opbook, and some dependency groups; "nvcc" only if it is needed."""
    if sys.platform != "linux" or shutil.which("nvcc"):
        groups = tuple(group for group in groups if group != "nvcc")
    built = wheel(session)
    marker = Path(session.virtualenv.location) / "installed-wheel"
    if marker.exists() and marker.read_text() != str(built):
        session.run("pip", "uninstall", "--yes", "opbook", silent=True)
    session.install(f"{built}[plot]", *nox.project.dependency_groups(PROJECT, *groups))
    marker.write_text(str(built))


def real_mxnet(session: nox.Session, group: str) -> str:
    """A Python with that MXNet, which does not import beside a current NumPy."""
    python = ROOT / ".nox" / f"_{group}" / "bin" / "python"
    if not python.exists():
        old = sys.executable if sys.version_info[:2] == (3, 11) else "python3.11"
        session.run(old, "-m", "venv", python.parents[1], external=True)
    packages = nox.project.dependency_groups(PROJECT, group)
    session.run(python, "-m", "pip", "install", *packages, external=True, silent=True)
    return str(python)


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


@nox.session
def docs(session: nox.Session) -> None:
    """Build the site in docs/_build/html, running every page."""
    install(session, "docs", "hosts", "nvcc")
    session.run("sphinx-build", "-W", "--keep-going", "--fresh-env", "docs", "docs/_build/html")


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff, clang-format and mypy."""
    session.install(
        *PROJECT["project"]["dependencies"], *nox.project.dependency_groups(PROJECT, "lint")
    )
    session.run("ruff", "check", ".", "nox")
    session.run("ruff", "format", "--check", ".", "nox")
    sources = [
        p for p in files_under(CXX_FOLDERS) if p.suffix in (".h", ".c", ".cc", ".cu", ".cuh")
    ]
    ours = [os.path.relpath(p) for p in sources if not p.is_relative_to(ROOT / "docs" / "_build")]
    session.run("clang-format", "--dry-run", "--Werror", *ours, log=False)
    session.run("mypy")


@nox.session
def packaging(session: nox.Session) -> None:
    """Install opbook from a wheel, an sdist and git, and a copied chapter on top of each."""
    install(session, "tests", "nvcc")
    session.run(
        "pytest",
        "tests/packaging",
        *(session.posargs or IN_PARALLEL),
        env={"OPBOOK_WHEEL": str(wheel(session))},
    )


@nox.session
def oracle(session: nox.Session) -> None:
    """Compare the cookbook's ops with PyTorch's and real MXNet's. MXNet needs Python 3.11."""
    install(session, "oracle")
    variables = {"MXNET_PYTHON": real_mxnet(session, "mxnet")}
    session.run("pytest", "tests/oracle", *session.posargs, env=variables)


@nox.session
def frameworks(session: nox.Session) -> None:
    """Run every op in PyTorch, JAX, TVM, MXNet and C, and on Dask. MXNet needs Python 3.11."""
    install(session, "tests", "hosts", "notebooks")
    variables = {
        "MXNET_PYTHON": real_mxnet(session, "mxnet"),
        "MXNET2_PYTHON": real_mxnet(session, "mxnet2"),
    }
    session.run("pytest", "tests/frameworks", *(session.posargs or IN_PARALLEL), env=variables)


@nox.session
def gpu(session: nox.Session) -> None:
    """Run the device suite and the chapters' CUDA tests on a real GPU, then time it beside CuPy."""
    install(session, "tests", "nvcc", "gpu")
    found = (
        "import opbook; raise SystemExit(not opbook.cuda.is_available() and 'CuPy finds no GPU')"
    )
    session.run("python", "-c", found)
    session.run("pytest", "tests/device", *session.posargs, env={"OPBOOK_TEST_GPU": "1"})
    for notebook in sorted(ROOT.glob("cookbook/*/notebook.md")):
        with session.chdir(notebook.parent):
            session.run("pytest", "-k", "cuda")
    session.run("python", "benchmarks/gpu.py")
    session.install("torch")
    session.run("pytest", "tests/frameworks/test_torch_eager.py", "-k", "on_a_gpu")


@nox.session
def seeds(session: nox.Session) -> None:
    """Check every op of the cookbook under 100 seeds, for false alarms. It is slow."""
    install(session, "notebooks", "nvcc")
    for notebook in sorted(ROOT.glob("cookbook/*/notebook.md")):
        session.run("opbook", "check", "--seeds=100", notebook.parent)


@nox.session
def bench(session: nox.Session) -> None:
    """Measure speed against peers. Add `-- --save` to update the figures in the docs."""
    install(session, "bench", "hosts")
    variables = {"MXNET_PYTHON": real_mxnet(session, "mxnet")}
    session.run("python", "benchmarks/run.py", *session.posargs, env=variables)
