"""TensorFlow's columns of the hosts' table, and what they leave out. Run by `nox -s tensorflow`."""

import shutil
import subprocess
import sys

import ml_dtypes
import numpy as np
import odd_ops
import pytest
import tensorflow as tf
from cookbook_cases import TABLE, TENSORFLOW_COLUMNS, cases, cosines, second_by_differences
from helpers import ROOT, assert_close, howto, normal, raises

import opbook

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def results_of(case):
    op, count = opbook.to_tensorflow(case.op), len(case.inputs)
    dy = cosines(case.on_numpy()[0])

    def run(*arrays):
        with tf.GradientTape() as tape:
            tape.watch(arrays[:count])
            results = op(*arrays, **case.keywords)
            y, *aux = results if case.aux else [results]
        return [y, *tape.gradient(y, arrays[:count], tf.constant(dy)), *aux]

    return run, [tf.constant(x) for x in case.inputs + case.rest]


def free_sizes(case, tensors):
    specs = [tf.TensorSpec([None] * x.ndim, x.dtype) for x in tensors]
    if case.op.name == "roi_align_py":  # Its infer_shape takes only boxes of five numbers.
        specs[1] = tf.TensorSpec([None, 5], tensors[1].dtype)
    return specs


def eager(case, folder):
    run, tensors = results_of(case)
    return run(*tensors), case.on_numpy()


def traced(case, folder):
    run, tensors = results_of(case)
    return tf.function(run, free_sizes(case, tensors), autograph=False)(*tensors), case.on_numpy()


def saved(case, folder):
    """The gradient is taken after loading, by a persistent tape, which keeps every value."""
    tensors, module, count = results_of(case)[1], tf.Module(), len(case.inputs)
    op = opbook.to_tensorflow(case.op)
    module.f = tf.function(
        lambda *xs: op(*xs, **case.keywords), free_sizes(case, tensors), autograph=False
    )
    tf.saved_model.save(module, str(folder))
    loaded = tf.saved_model.load(str(folder))
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(tensors[:count])
        y, *aux = tf.nest.flatten(loaded.f(*tensors))
    return [y, *tape.gradient(y, tensors[:count], tf.constant(cosines(y))), *aux], case.on_numpy()


def twice(case, folder):
    run, tensors = results_of(case)
    with tf.GradientTape() as tape:
        tape.watch(tensors[0])
        total = tf.reduce_sum(run(*tensors)[1] ** 2)
    return [tape.gradient(total, tensors[0], unconnected_gradients="zero")], second_by_differences(
        case
    )


ROUTES = dict(zip(TENSORFLOW_COLUMNS, [eager, traced, saved, twice], strict=True))


@pytest.mark.parametrize(
    ("name", "route", "told"), [(row["op"], x, row[x]) for row in TABLE for x in ROUTES]
)
def test_it_is_right_or_refused(name, route, told, tmp_path):
    if told == "refused":
        with pytest.raises(Exception, match="cannot be differentiated"):
            ROUTES[route](cases()[name], tmp_path)
        return
    assert told == "yes"
    for got, expected in zip(*ROUTES[route](cases()[name], tmp_path), strict=True):
        assert_close(got.numpy(), expected, 1e-6 if ROUTES[route] is twice else 1e-11)


def test_the_chapters_keras_layer_trains_and_its_saved_model_loads_in_a_new_process(tmp_path):
    chapter = shutil.copytree(ROOT / "cookbook" / "05_frameworks", tmp_path / "05_frameworks")
    for script in ("train_keras", "load_saved_model"):
        command = [sys.executable, f"deploy/{script}.py"]
        printed = subprocess.check_output(command, cwd=chapter, text=True)
    assert printed == "[[7.]]\n"


def test_a_saved_model_of_version_1_loads(chapter):
    opbook.to_tensorflow(chapter.quadratic)
    model, x = tf.saved_model.load(str(ROOT / "tests" / "saved" / "saved-model-1")), tf.range(4.0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = model.f(x)
    assert_close(y, [3, 5, 11, 21]), assert_close(tape.gradient(y, x), [0, 4, 8, 12])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_a_direct_call_takes_a_variable_and_a_number(chapter, dtype, shape):
    x = tf.Variable(np.full(shape, 3, dtype))
    with tf.GradientTape() as tape:
        y = opbook.ops.multiply(chapter.quadratic(x, a=1), 2)
    assert y.dtype == x.dtype and y.shape == shape
    assert np.all(y.numpy() == 18) and np.all(tape.gradient(y, x).numpy() == 12)


def test_a_size_from_the_data_and_static_shapes():
    @tf.function(input_signature=[tf.TensorSpec([None, 4]), tf.TensorSpec([None])], autograph=False)
    def f(boxes, scores):
        twice_over = howto("concat_rows")(boxes, boxes)
        kept = howto("nms")(twice_over, tf.concat([scores, scores - 9], 0))
        assert twice_over.shape.as_list() == [None, 4] and kept.shape.as_list() == [None]
        return kept

    assert f([[0, 0, 1, 1], [5, 5, 6, 6]], [1, 2]).numpy().tolist() == [1, 0]


def test_a_python_op_asks_for_a_size_that_it_cannot_do_without():
    case = cases()["roi_align_py"]
    run, tensors = results_of(case)
    specs = [tf.TensorSpec([None] * x.ndim, x.dtype) for x in tensors]
    with raises(NotImplementedError, "roi_align_py", "tf.ensure_shape"):
        tf.function(run, specs, autograph=False)(*tensors)


def test_a_written_argument_comes_back_and_the_tensor_is_unchanged():
    op, cache = howto("cache_append"), tf.zeros((3, 1))
    new = opbook.to_tensorflow(op)(cache, tf.ones((1, 1)), 1)
    assert_close(new, [[0], [1], [0]]), assert_close(cache, np.zeros((3, 1)))
    with raises(TypeError, "cache_append", "to_tensorflow"):
        op(cache, tf.ones((1, 1)), 1)


def test_each_random_call_has_its_own_key_which_follows_the_seed():
    dropout, x = opbook.to_tensorflow(cases()["dropout"].op), tf.ones(200)

    def draws():
        tf.random.set_seed(1)
        f = tf.function(lambda: [dropout(x, train=True) for _ in range(2)], autograph=False)
        return [y.numpy().tobytes() for _ in range(2) for y in f()]

    assert len(set(draws())) == 4 and draws() == draws()


@pytest.mark.parametrize("make", [odd_ops.through_state, odd_ops.through_hidden, odd_ops.loss])
def test_gradients_that_hosts_get_wrong(make):
    op, x = make(), tf.constant(normal(4))
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = 3 * op(x)
    assert_close(tape.gradient(y, x), (3 if make is odd_ops.loss else 6) * x.numpy())


def test_a_gradient_that_the_op_lacks_is_refused():
    x, table = tf.ones((1, 1, 2, 4)), tf.Variable(tf.ones((1, 2, 4)))
    with tf.GradientTape() as tape:
        y = cases()["rope"].op(x, table, table)
    with raises(NotImplementedError, "rope: has no gradient for cos, sin"):
        tape.gradient(y, table)


def test_errors_name_the_op(chapter):
    swiglu = opbook.to_tensorflow(chapter.swiglu)
    f = tf.function(lambda a, b: swiglu(a, b), [tf.TensorSpec([None])] * 2, autograph=False)
    with raises(tf.errors.InvalidArgumentError, "swiglu: up must have shape (2,)"):
        f(tf.ones(2), tf.ones(3))
    for bad in [tf.constant("a"), tf.ragged.constant([[1.0], []]), tf.sparse.eye(2)]:
        with raises(TypeError, "swiglu: gate must"):
            swiglu(bad, 1.0)
    with raises(tf.errors.InvalidArgumentError, "OpbookRun"):
        tf.function(lambda x: swiglu(x, x), jit_compile=True, autograph=False)(tf.ones(2))
