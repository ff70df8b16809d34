"""opbook, installed outside the checkout, with a copied chapter on top. Run by `nox -s packaging`."""

import os
import platform
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from helpers import ROOT

import opbook

CHAPTERS = sorted(path.parent for path in (ROOT / "cookbook").glob("*/notebook.md"))
LEAVINGS = shutil.ignore_patterns("__pycache__", ".*_cache", ".nox", ".venv", ".git", ".hypothesis")


class Environment:
    def __init__(self, folder):
        venv.create(folder / "venv", with_pip=True, symlinks=True)
        self.folder = folder
        path = f"{folder / 'venv' / 'bin'}{os.pathsep}{os.environ['PATH']}"
        self.variables = os.environ | {"PATH": path, "VIRTUAL_ENV": str(folder / "venv")}
        self.variables |= {
            "OPBOOK_NVCC": opbook.cuda.find_nvcc() or "none",
            "OPBOOK_CUDA_ARCHS": "80",
            "PYTEST_ADDOPTS": "-k 'not cuda'",  # Those build from source, as `nox -s cookbook` does.
        }

    def run(self, command, cwd=None, check=True, **variables):
        done = subprocess.run(
            command,
            shell=isinstance(command, str),
            cwd=cwd or self.folder,
            env=self.variables | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert (done.returncode == 0) == check, done.stdout
        assert not re.search(r"Collecting opbook\b", done.stdout), "pip looked for opbook by name"
        return done.stdout

    def copy(self, chapter):
        return shutil.copytree(chapter, self.folder / "my öps" / chapter.name, ignore=LEAVINGS)


def from_wheel(folder):
    if "OPBOOK_WHEEL" in os.environ:
        return os.environ["OPBOOK_WHEEL"]
    subprocess.run([sys.executable, "-m", "build", "--wheel", "-o", folder, ROOT], check=True)
    return str(next(folder.glob("*.whl")))


def from_sdist(folder):
    subprocess.run([sys.executable, "-m", "build", "--sdist", "-o", folder, ROOT], check=True)
    return str(next(folder.glob("*.tar.gz")))


def from_git(folder):
    """A new repository, so that changes which are not yet committed are tested too."""
    repository = folder / "repository"
    git = [
        "git",
        f"--git-dir={repository}",
        f"--work-tree={ROOT}",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.com",
    ]
    subprocess.run(["git", "init", "--quiet", "--bare", repository], check=True)
    subprocess.run([*git, "add", "--all"], check=True, cwd=ROOT)
    subprocess.run(
        [*git, "commit", "--quiet", "--no-gpg-sign", "--message=test"], check=True, cwd=ROOT
    )
    return f"git+{repository.as_uri()}"


def follow_readme(environment, project):
    (commands,) = re.findall(r"```sh\n(.*?)```", (project / "README.md").read_text(), re.S)
    return [environment.run(command, cwd=project) for command in commands.splitlines()][-1]


def thorough(value):
    return pytest.param(value, marks=pytest.mark.thorough)


def install_and_test(environment, project):
    assert re.search(r"\d+ passed", follow_readme(environment, project))
    tests = environment.run("python -m pytest --collect-only -q", cwd=project)
    assert tests.count("[installed") == tests.count("[built") > 0
    shutil.rmtree(project)


# The tests below take the first two chapters.
@pytest.mark.parametrize("chapter", list(map(thorough, CHAPTERS[2:])), ids=lambda path: path.name)
def test_opbook_new_gives_a_project_that_installs_and_passes_its_tests(tmp_path, chapter):
    environment = Environment(tmp_path)
    environment.variables["OPBOOK_NVCC"] = "none"
    environment.run(["python", "-m", "pip", "install", from_wheel(tmp_path)])
    environment.run(["opbook", "new", "my_ops", "--from", chapter.name])
    if "opbook[sim]" in (chapter / "pyproject.toml").read_text():
        del environment.variables["OPBOOK_NVCC"]  # It installs its own.
    install_and_test(environment, tmp_path / "my_ops")


@pytest.mark.thorough
def test_a_blank_project_installs_with_a_source_deleted_and_one_added(tmp_path):
    environment, project = Environment(tmp_path), tmp_path / "my_ops"
    environment.variables["OPBOOK_NVCC"] = "none"
    environment.run(["python", "-m", "pip", "install", from_wheel(tmp_path)])
    environment.run(["opbook", "new", "my_ops", "--op", "layer_norm"])
    del environment.variables["PYTEST_ADDOPTS"]
    assert "3 passed" in follow_readme(environment, project)
    for source in project.glob("layer_norm.*"):
        source.unlink()
    shutil.copy(ROOT / "docs" / "start" / "softsign.cc", project)
    environment.run("python -m pip install .", cwd=project)
    code = "import my_ops; print(my_ops.softsign(3.0), hasattr(my_ops, 'layer_norm'))"
    assert environment.run(["python", "-c", code]).split() == ["0.75", "False"]


@pytest.mark.thorough
def test_ship_a_wheel_and_load_two_projects_from_one_chapter(tmp_path):
    environment, script = Environment(tmp_path), ROOT / "docs" / "howto" / "ship_a_wheel.sh"
    environment.run(
        ["python", "-m", "pip", "install", wheel := from_wheel(tmp_path), "scipy", "pytest"]
    )
    environment.run(["sh", script, "build"], OPBOOK_CLONE=wheel)

    (bare := tmp_path / "bare").mkdir()
    (bare / "python").symlink_to(os.path.realpath(sys.executable))
    printed = environment.run(
        [shutil.which("sh"), script, "install"], PATH=str(bare), CXX="none", OPBOOK_NVCC="none"
    )
    assert printed.strip().endswith("[1. 1.]")

    environment.run("python -m pip install --no-index --find-links wheels my_ops")
    assert re.search(r"\d+ passed", environment.run("python -m pytest", tmp_path / "my_ops"))
    environment.run("opbook new other-ops --from 02")
    source = tmp_path / "other-ops" / "nearest_distance.cc"
    source.write_text(source.read_text().replace("= std::sqrt(", "= 10 * std::sqrt("))
    environment.run("python -m pip install ./other-ops", OPBOOK_NVCC="none")
    code = """if True:
        import numpy as np, opbook, my_ops, other_ops
        for name in ("my_ops", "other_ops"):
            op, package = opbook.get_op(f"{name}::nearest_distance"), globals()[name]
            assert op is package.nearest_distance and package.dropout_py.full_name.startswith(name)
            print(op(np.eye(2), np.ones((1, 2))))
    """
    assert environment.run(["python", "-I", "-c", code]) == "[1. 1.]\n[10. 10.]\n"


@pytest.mark.parametrize("route", [from_wheel, thorough(from_sdist), thorough(from_git)])
def test_a_copied_chapter_builds_installs_and_passes_its_tests(tmp_path, route):
    environment = Environment(tmp_path)
    # To save minutes, these two routes compile opbook without optimising, and have no nvcc.
    has_nvcc = route is from_wheel and opbook.cuda.find_nvcc()
    environment.variables |= {} if has_nvcc else {"OPBOOK_NVCC": "none"}
    environment.run(
        ["python", "-m", "pip", "install", route(tmp_path)], SKBUILD_CMAKE_BUILD_TYPE="None"
    )
    environment.run("opbook new last --from 06")
    install_and_test(environment, environment.copy(CHAPTERS[0]))

    if has_nvcc:
        code = "import opbook, elementwise_ops as e; path = e.library.path.with_name('_native.cuda.so'); print(opbook.load(path, name='other').quadratic_full(3.0, a=2), b'Quadratic' in path.read_bytes())"
        assert environment.run(["python", "-c", code]).strip() == "18.0 True"

    code = "import pickle, elementwise_ops as e; data = pickle.dumps(e.swiglu); print(len(data) < 500, pickle.loads(data) is e.swiglu)"
    assert environment.run(["python", "-c", code]).strip() == "True True"
    code = "import opbook; print(opbook.get_op('swiglu').full_name)"
    assert environment.run(["python", "-c", code]).strip() == "elementwise_ops::swiglu"
    assert "elementwise_ops::quadratic_fb" in environment.run(["opbook", "info"])

    # The package works with no sources and no compiler, and picks its instruction set as it loads.
    code = "import elementwise_ops as e; print(e.quadratic(3.0, a=2), e.quadratic.full_name, e.library.path.name)"
    has_avx2 = platform.machine() == "x86_64" and " avx2" in Path("/proc/cpuinfo").read_text()
    for limit, build in [
        ("baseline", "_native.cpython"),
        ("", "_native.x86-64-v" if has_avx2 else "_native."),
    ]:
        printed = environment.run(["python", "-c", code], CXX="false", OPBOOK_MAX_ISA=limit)
        assert printed.startswith(f"18.0 elementwise_ops::quadratic {build}")


@pytest.mark.thorough
def test_pip_applies_the_settings_that_opbook_build_does(tmp_path):
    environment = Environment(tmp_path)
    project = environment.copy(CHAPTERS[0])
    assert "opbook is not installed" in environment.run(
        "python -m pip install .", project, check=False
    )

    environment.run(["python", "-m", "pip", "install", from_wheel(tmp_path)])
    (project / "ext").mkdir()
    (project / "ext" / "ext.h").write_text("int Outside();")
    (project / "ext" / "ext.cc").write_text("int Outside() { return 7; }")
    environment.run("c++ -shared -fPIC ext.cc -o libext.so", project / "ext")
    (project / "linked.cc").write_text(
        "#include <ext.h>\n#include <opbook/op.h>\n"
        "OPBOOK_FORMULA(F, [](auto x) { return Outside() * x + SHIFT; });\n"
        'OPBOOK_REGISTER_OP(linked).elementwise({"data"}, F{});\n'
    )
    shutil.copy(ROOT / "tests" / "native" / "cuda_launches.cu", project)
    settings = 'flags = ["-DSHIFT=100"]\nsources = ["linked.cc", "cuda_launches.cu"]\ninclude-dirs = ["ext"]\nlibrary-dirs = ["ext"]\nlibraries = ["ext"]'
    text = (project / "pyproject.toml").read_text()
    (project / "pyproject.toml").write_text(text.replace('flags = ["-Wextra"]', settings))
    environment.run("python -m pip install .", project)
    code = (
        "import opbook, elementwise_ops as e; print(e.linked(2.0), opbook.build('.').linked(2.0))"
    )
    assert environment.run(["python", "-c", code], project).strip() == "114.0 114.0"

    # With no nvcc it says so, and builds for the CPU: a .cu file's own op too.
    printed = environment.run("python -m pip install -v .", project, OPBOOK_NVCC="none")
    assert "No nvcc was found" in printed
    code = "import numpy, elementwise_ops as e; print(e.launch_with(numpy.float32(4)), e.library.path.with_name('_native.cuda.so').exists())"
    assert environment.run(["python", "-c", code]).strip() == "8.0 False"


@pytest.mark.parametrize(
    ("release", "chapter"),
    [(1, "03_aux_states"), pytest.param(2, "13_sparse", marks=pytest.mark.thorough)],
)
def test_a_chapter_copied_from_a_release_installs_and_passes_its_tests(release, chapter, tmp_path):
    environment = Environment(tmp_path)
    environment.variables["OPBOOK_NVCC"] = "none"
    environment.run(["python", "-m", "pip", "install", from_wheel(tmp_path)])
    archive = ROOT / "tests" / "saved" / f"cookbook-{release}.tar.gz"
    shutil.unpack_archive(archive, tmp_path, filter="data")
    install_and_test(environment, tmp_path / "cookbook" / chapter)


def test_a_wheel_built_with_release_0_1_works_with_no_compiler(tmp_path):
    """The wheel is for Python 3.11 on x86-64."""
    environment = Environment(tmp_path)
    (wheel,) = (ROOT / "tests" / "saved").glob("*.whl")
    environment.run(["python", "-m", "pip", "install", from_wheel(tmp_path), wheel])
    code = """if True:
        import pickle, opbook
        op = opbook.get_op("elementwise_ops::quadratic")
        import elementwise_ops as e
        slope = opbook.grad(lambda x: e.quadratic_py(x, a=2))(3.0)
        print(op(3.0, a=2), slope, pickle.loads(pickle.dumps(op)) is e.quadratic)
    """
    assert environment.run(["python", "-c", code], CXX="false").strip() == "18.0 12.0 True"


def test_the_sim_extra_runs_cuda_with_no_system_toolkit(tmp_path):
    environment, howto = Environment(tmp_path), ROOT / "docs" / "howto"
    folders = environment.variables["PATH"].split(os.pathsep)
    environment.variables["PATH"] = os.pathsep.join(
        x for x in folders if not Path(x, "nvcc").exists()
    )
    for name in ("OPBOOK_NVCC", "CUDA_HOME", "CUDA_PATH"):
        environment.variables.pop(name, None)
    shutil.copy(howto / "block_sums.cu", tmp_path)
    printed = environment.run(["sh", howto / "cuda_in_ci.sh"], OPBOOK_CLONE=from_wheel(tmp_path))
    sums = [float(x) for x in re.findall(r"sum (\S+)", printed)]
    assert sums == pytest.approx([sum(1 / n for n in range(1, 5001))] * 3, 1e-6)
    assert str(tmp_path / "venv") in environment.run(
        "python -c 'import opbook; print(opbook.cuda.find_nvcc())'"
    )
    printed = environment.run("opbook sim -DFORGET_ZERO block_sums.cu", check=False)
    assert (
        "block_sums.cu:17: " in printed
    )  # It is the user's line, and not one in the toolkit's header.
