"""These need several devices or ranks, and so processes of their own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from cookbook_cases import thorough_if
from helpers import ROOT


def run(script, *arguments, **variables):
    path = os.pathsep.join([str(ROOT / "tests" / "support"), os.environ.get("PYTHONPATH", "")])
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name(script), *arguments],
        env=os.environ | variables | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr[-4000:]


@pytest.mark.parametrize(("kind", "count"), [("Auto", 4), ("Explicit", 4), ("Auto", 6)])
def test_jax_shards_along_batch_axes(declared, kind, count):
    run("jax_meshes.py", kind, XLA_FLAGS=f"--xla_force_host_platform_device_count={count}")


def test_dtensors_on_two_ranks(declared, tmp_path):
    run("dtensor_ranks.py", tmp_path / "store", GLOO_SOCKET_IFNAME="lo")


@pytest.mark.parametrize("count", [8, thorough_if(True, 200)])
@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_random_stacks_of_transforms(framework, count):
    run("compositions.py", framework, str(count))
