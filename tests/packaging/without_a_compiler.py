"""What an installed wheel does with no compiler. Run by `nox -s manylinux`."""

import importlib.metadata
import shutil

import numpy as np
import pytest
import torch

import opbook


def test_it_is_the_repaired_wheel_and_there_is_no_compiler(tmp_path):
    assert "manylinux" in importlib.metadata.distribution("opbook").read_text("WHEEL")
    assert not any(map(shutil.which, ["cc", "c++", "g++", "clang++", "nvcc"]))
    (tmp_path / "op.cc").write_text("")
    with pytest.raises(opbook.BuildError, match="no C.. compiler was found"):
        opbook.build(tmp_path / "op.cc")


def test_a_pytorch_function_is_checked():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, dy):
            return dy * ctx.saved_tensors[0]  # It lacks a factor of 2.

    x = torch.linspace(1, 2, 6).reshape(2, 3).requires_grad_()
    opbook.check(lambda x: x * x, x, reference=torch.square)
    with pytest.raises(opbook.CheckError, match="gradient"):
        opbook.check(Square.apply, x)


def test_the_built_in_ops_run():
    np.testing.assert_allclose(opbook.grad(opbook.ops.tanh)(np.array([0.5])), np.cosh(0.5) ** -2)
