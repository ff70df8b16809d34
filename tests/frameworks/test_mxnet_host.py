"""Libraries that real MXNet loads."""

import os
import subprocess

import numpy as np
from cookbook_cases import CHAPTERS, cases
from helpers import NATIVE, ROOT, assert_close
from routes import c_program, run_mxnet

import opbook


def test_an_executor_with_aux_arrays_and_what_becomes_of_req():
    code = """
x, g, b, mean, var = (mx.sym.Variable(name, shape=shape) for name, shape in zip("xgbmv", [(6, 3)] + [(3,)] * 4))
symbol = mx.sym.book_batch_norm(x, g, b, mean, var, train=True)
executor = symbol.simple_bind(mx.cpu(), grad_req={"x": "null", "g": "write", "b": "add"})
executor.arg_dict["x"][:] = 2
for _ in range(2):
    executor.forward(is_train=True)
    executor.backward(nd.ones((6, 3)))
nd.waitall()
results = [symbol.list_auxiliary_states(), executor.aux_dict["m"], executor.grad_dict["b"]]
"""
    names, mean, d_beta = run_mxnet(CHAPTERS[2], code)
    assert names == ["m", "v"] and d_beta == [6] * 3  # The docs say that "add" overwrites.
    assert_close(mean, [0.38] * 3, 1e-6)


def test_random_numbers_follow_mxnets_seed_and_errors_are_named():
    code = """
def step(seed):
    mx.random.seed(seed)
    x = nd.ones(99)
    x.attach_grad()
    with autograd.record():
        y = nd.book_dropout(x, train=True)
    y.backward()
    assert (y == x.grad).min() == 1
    return y

def error(call):
    try:
        call().asnumpy()
    except mx.MXNetError as caught:
        return str(caught)

x = nd.ones((2, 2))
results = [step(1), step(1), step(2), error(lambda: nd.book_dropout(x)), error(lambda: nd.book_dropout(x, p=2, train=True))]
results += [error(lambda: nd.book_nearest_distance(x, x / 0)), nd.book_nearest_distance(x[0], x * 2)]
"""
    first, again, other, no_train, bad_p, bad_cloud, scalar = run_mxnet(CHAPTERS[1], code)
    assert first == again != other and set(first) == {0, 2}
    assert (
        "pass train=True or False" in no_train
        and "parameter 'p' must be" in bad_p
        and "cloud must be finite" in bad_cloud
    )
    assert_close(scalar, [2**0.5], 1e-6)


def test_num_args_losses_and_inputs_in_mkldnns_layout(tmp_path):
    for name in ("concat_rows", "rms_norm"):
        (tmp_path / f"{name}.cc").write_text((ROOT / "docs" / "howto" / f"{name}.cc").read_text())
    (tmp_path / "loss.cc").write_text("""#include <opbook/op.h>
using namespace opbook;
static void Copy(const TBlob& from, const TBlob& to) { std::memcpy(to.bytes(), from.bytes(), from.Size() * 4); }
OPBOOK_REGISTER_OP(loss).set_dtypes(DType::kFloat32).set_attr<TIsLoss>(true)
    .set_forward([](auto& call) { Copy(call.inputs[0], call.outputs[0]); })
    .set_backward([](auto& call) { Copy(call.inputs[0], call.in_grads[0]); }, {"data"});
""")
    code = """
x, image = nd.ones((1, 2)), nd.random.normal(shape=(1, 16, 5, 5))
features = nd.Convolution(image, nd.ones((16, 16, 1, 1)), kernel=(1, 1), num_filter=16, no_bias=True)
features.attach_grad()
with autograd.record():
    y = 3 * nd.book_loss(features)
y.backward()
results = [nd.book_concat_rows(x, 2 * x, num_args=2), nd.book_rms_norm(x, 3 * x[0], num_args=2), features, features.grad]
"""
    rows, normed, features, grad = run_mxnet(tmp_path, code)
    assert rows == [[1, 1], [2, 2]]
    assert_close(normed, [[3, 3]], 1e-5), assert_close(grad, 3 * np.array(features), 1e-5)


def test_the_same_operator_inside_mxnet_2(tmp_path):
    python, folder = os.environ["MXNET2_PYTHON"], ROOT / "docs" / "inside_mxnet"
    subprocess.run(
        ["sh", folder / "build.sh", python, tmp_path / "libquadratic.so"], check=True, cwd=folder
    )
    printed = subprocess.check_output(
        [python, folder / "use.py", tmp_path / "libquadratic.so"], text=True
    )
    x = np.array([1.0, 2.0, 3.0])
    assert eval(printed) == ((2 * x * x + x).tolist(), (2 * (4 * x + 1)).tolist())


def test_the_chapters_c_program():
    case, source = cases()["roi_align"], CHAPTERS[4] / "c" / "main.c"
    printed = subprocess.check_output(
        [c_program(source), opbook.build(case.chapter).path], text=True
    )
    expected = case.op(
        np.arange(16.0).reshape(1, 1, 4, 4), np.array([[0.0, 0, 0, 3, 3]]), pooled_size=(2, 2)
    )
    assert_close(np.array(printed.split(), float), expected.ravel(), 1e-6)
    assert b"python" not in subprocess.check_output(
        ["ldd", c_program(NATIVE / "run_op.c")]
    ).replace(os.fsencode(opbook.get_runtime_library()), b"")
