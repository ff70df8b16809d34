"""What the hosts' table leaves out of ONNX Runtime: odd ops, other sizes, errors and shipping."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from helpers import CHAPTER_01, ROOT, assert_close, howto, normal
from onnx_helpers import export, library_for, run

import opbook

HOWTO = ROOT / "docs" / "howto"


def test_the_chapters_scripts(tmp_path):
    chapter = shutil.copytree(ROOT / "cookbook" / "05_frameworks", tmp_path / "05_frameworks")
    printed = subprocess.check_output(["sh", "deploy/onnx.sh"], cwd=chapter, text=True)
    assert printed.splitlines()[-1] == "(7, 2) [ 27. 108.]"


def test_two_libraries_a_list_and_a_size_from_the_data():
    nms, concat = howto("nms"), howto("concat_rows")

    def model(boxes, more, scores):
        every = concat(boxes, more, boxes)
        kept = nms(every, scores)
        return every[kept], torch.ones(kept.shape[0])

    def example(count):
        corners = np.arange(count, dtype="f")[:, None] * [9, 0, 9, 0] + [0, 0, 5, 5]
        boxes = corners.astype("f")
        return boxes[2:], boxes[:2], -np.arange(2 * count - 2, dtype="f")

    libraries = [library_for(HOWTO / f"{name}.cc") for name in ("nms", "concat_rows")]
    calls = [example(count) for count in (2, 9)]
    for (boxes, more, _), (kept, ones) in zip(
        calls, run(export(model, *example(6)), libraries, *calls), strict=True
    ):
        assert_close(kept, np.concatenate([boxes, more]))
        assert_close(ones, np.ones(len(kept)))


def test_a_written_argument_has_its_new_value_afterwards():
    def model(cache, tokens, start):
        howto("cache_append")(cache, tokens, start)
        return 2 * cache

    arrays = np.zeros((5, 3)), normal((2, 3)), np.array(1, np.int32)
    ((got,),) = run(export(model, *arrays), [library_for(HOWTO / "cache_append.cc")], arrays)
    assert_close(got, np.pad(2 * arrays[1], [(1, 2), (0, 0)]))


def test_a_call_does_not_train_because_a_weight_requires_grad(ops):
    class Model(torch.nn.PReLU):
        def forward(self, x):
            return ops.dropout(x * self.weight)

    x = normal(6)
    model = torch.onnx.export(Model(init=1.0).eval(), (torch.tensor(x),), verbose=False).model_proto
    assert_close(run(model, [library_for(ROOT / "cookbook" / "02_stateful")], [x])[0][0], x)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda ops, x: ops.dropout(x, train=True), "dropout: is training"),
        (lambda ops, x: ops.quadratic_py(x), "quadratic_py: is defined in Python"),
        (lambda ops, x: opbook.ops.exp(x), "exp: is built in"),
    ],
)
def test_what_could_not_run_is_not_exported(ops, function, message):
    with pytest.raises(torch.onnx.OnnxExporterError, match=message):
        export(lambda x: function(ops, x), normal(3))


def test_the_old_exporter_is_refused(ops, tmp_path):
    model = opbook.torch_module(ops.quadratic, a=1).eval()
    with pytest.raises(NotImplementedError, match=r"dynamo=True"):
        torch.onnx.export(model, (torch.ones(3),), tmp_path / "old.onnx", dynamo=False)


def test_a_saved_model_runs_from_a_folder_that_has_moved_and_bad_ones_are_refused(tmp_path):
    built = Path(library_for(CHAPTER_01))
    moved = [str(shutil.copytree(built.parent, tmp_path / "my öps") / built.name)]
    model = onnx.load(ROOT / "tests" / "saved" / "model-1.onnx")
    x = np.arange(5.0)
    good, bad = run(model, moved, [x, x], [x, x[:2]])
    assert_close(good[0], (x**2 / 8 + 3) * x / (1 + np.exp(-x)))
    assert "swiglu: up must have shape (2,)" in bad

    (format_,) = (a for a in model.graph.node[0].attribute if a.name == "format")
    format_.i = 2
    with pytest.raises(RuntimeError, match="quadratic: a node must have format 1; got 2"):
        run(model, moved)
    (tmp_path / "my öps" / "opbook_runtime" / built.name).unlink()
    with pytest.raises(RuntimeError, match=f"opbook_runtime/{built.name}"):
        run(model, moved)


def test_another_librarys_op_of_the_same_name_is_not_run(tmp_path):
    other = shutil.copy(HOWTO / "soft_shrink.cc", tmp_path / "other.cc")
    shrink = opbook.build(HOWTO / "soft_shrink.cc").shrink_kernel
    model = export(lambda x: shrink(x, threshold=0.5), normal(3))
    with pytest.raises(
        RuntimeError, match="opbook.soft_shrink:shrink_kernel.* is not a registered"
    ):
        run(model, [library_for(other)])
    assert run(model, [library_for(other, "--name=soft_shrink")], [np.zeros(2)])[0][0].shape == (2,)


def test_missing_headers_are_named(tmp_path, monkeypatch):
    monkeypatch.setenv("OPBOOK_ONNXRUNTIME", str(tmp_path))
    command = [sys.executable, "-m", "opbook", "build", "--for=onnxruntime", CHAPTER_01]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 2 and "onnxruntime_c_api.h" in done.stderr
