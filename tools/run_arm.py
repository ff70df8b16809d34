"""Cross-compile opbook for Arm Linux, and run pytest there under qemu-user.

    python tools/run_arm.py FOLDER [pytest's arguments]

FOLDER gets Debian's Python for aarch64, and wheels for that from PyPI. Python, opbook and every op
are emulated. The compiler is a cross-compiler, which runs natively, so builds stay quick.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROGRAMS = {
    "qemu-aarch64-static": "qemu-user-static",
    "aarch64-linux-gnu-g++": "g++-aarch64-linux-gnu",
    "mmdebstrap": "mmdebstrap",
    "cmake": "cmake",
}
PYTHON = "3.11"  # Debian 12's.
# The whole suite would take hours. docs/install.md describes these.
TESTS = [
    "tests/call",
    "tests/check/test_check_finds.py",
    "tests/sim/test_instructions.py",
    "tests/sim/test_programs.py",
    "tests/sim/test_sim_findings.py",
]


# The kernel cannot start a program for Arm, so a script that starts qemu takes the place of each.
COMPILER = """
{compiler} "$@" || exit
for word; do [ "$last" = -o ] && output=$word; last=$word; done
if [ -f "$output" ] && readelf --program-headers "$output" 2>&1 | grep -q INTERP; then
  mv "$output" "$output.aarch64" && cp {launcher} "$output"
fi
"""
ADDR2LINE = """
for word; do shift; [ -f "$word.aarch64" ] && word=$word.aarch64; set -- "$@" "$word"; done
exec aarch64-linux-gnu-addr2line "$@"
"""


def script(path: Path, text: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def quoted(*words: object) -> str:
    return shlex.join(map(str, words))


def qemu(folder: Path) -> str:
    """Return its command. A qemu that is built with plugins aborts if a fork starts a thread."""
    return quoted("qemu-aarch64-static", "-L", folder / "system")


def make_compilers(folder: Path) -> None:
    launcher = quoted(script(folder / "launcher", f'exec {qemu(folder)} "$0.aarch64" "$@"'))
    for name, cross in [("cc", "gcc"), ("gcc", "gcc"), ("c++", "g++"), ("g++", "g++")]:
        text = COMPILER.format(compiler=f"aarch64-linux-gnu-{cross}", launcher=launcher)
        script(folder / "venv" / "bin" / name, text)
    script(folder / "venv" / "bin" / "addr2line", ADDR2LINE)


def make_python(folder: Path) -> Path:
    """Return a script that stands for the emulated Python, and is its ``sys.executable`` too."""
    system, python = folder / "system", folder / "venv" / "bin" / "python"
    real = system / "usr" / "bin" / f"python{PYTHON}"
    if not real.exists():
        shutil.rmtree(system, ignore_errors=True)
        system.mkdir(parents=True)
        packages = "--include=python3,libpython3-dev,libstdc++6"
        command = ["mmdebstrap", "--variant=extract", "--arch=arm64", packages, "bookworm"]
        subprocess.run([*command, system], check=True)
    script(python, f'exec {qemu(folder)} {quoted("-0", python, real)} "$@"')
    (folder / "venv" / "pyvenv.cfg").write_text(f"home = {real.parent}\n")
    return python


def install(folder: Path, *packages: object) -> None:
    target = folder / "venv" / "lib" / f"python{PYTHON}" / "site-packages"
    platform = ["--python-platform=aarch64-manylinux_2_36", f"--python-version={PYTHON}"]
    command = [sys.executable, "-m", "uv", "pip", "install", "--quiet", f"--target={target}"]
    subprocess.run(
        [*command, *platform, "--reinstall-package=opbook", *map(str, packages)], check=True
    )


def build_wheel(folder: Path, python: Path) -> Path:
    defines = {
        "CMAKE_SYSTEM_NAME": "Linux",
        "CMAKE_SYSTEM_PROCESSOR": "aarch64",
        "CMAKE_CROSSCOMPILING_EMULATOR": "env",  # The script starts qemu.
        "CMAKE_CXX_FLAGS": f"-idirafter {folder / 'system/usr/include'}",  # For pyconfig.h.
        "OPBOOK_WERROR": "ON",
    }
    settings = {f"cmake.define.{name}": value for name, value in defines.items()}
    settings["build-dir"] = str(folder / "build")
    code = f"import scikit_build_core.build as b; print(b.build_wheel({str(folder)!r}, {settings}))"
    printed = subprocess.run([python, "-c", code], cwd=ROOT, stdout=subprocess.PIPE, text=True)
    if printed.returncode:
        sys.exit(printed.stdout)
    return folder / printed.stdout.splitlines()[-1]


def main(folder: Path, arguments: list[str]) -> int:
    if missing := [package for name, package in PROGRAMS.items() if not shutil.which(name)]:
        sys.exit(f"Install these packages first: {', '.join(missing)}")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    python = make_python(folder)
    make_compilers(folder)
    os.environ["PATH"] = f"{python.parent}{os.pathsep}{os.environ['PATH']}"
    os.environ["CXX"] = "aarch64-linux-gnu-g++"
    install(folder, *project["build-system"]["requires"], *project["dependency-groups"]["tests"])
    install(folder, f"{build_wheel(folder, python)}[plot]")
    os.environ["CXX"] = "c++"
    # nvcc runs natively too. It would look for Arm's copy of CUDA's headers, which are the same.
    os.environ["NVCC_APPEND_FLAGS"] = "--target-directory=x86_64-linux"
    options = ["-m=not thorough and not unemulated", "--numprocesses=auto", *(arguments or TESTS)]
    return subprocess.run([python, "-m", "pytest", *options], cwd=ROOT).returncode


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), sys.argv[2:]))
