"""For each exercise: the stub fails, the solution passes, and a plausible wrong answer fails."""

import os
import shutil
import signal
import subprocess
import sys

import pytest
from cookbook_cases import every_third
from helpers import ROOT

from opbook._learn.course import EXERCISES, grade

# For each, a change to the solution that a reader might well make, and what the grader then says.
WRONG = {
    "first_formula": ("x * x + 1;", "x * (x + 1);", "value"),
    "leaky_relu": (".set_range(0, 1)", ".set_lower_bound(0)", "must refuse a slope of 1.001"),
    "geglu": ("gate / sqrt(2.0)", "gate / 2", "value"),
    "huber": ("abs(e) - 0.5", "abs(e) - 1 / 2", "value"),
    "sine_backward": ("dy * 3 *", "dy *", "gradient of x"),
    "divide_backward": ("-dy * y / b", "dy * y / b", "gradient of b"),
    "scale_backward": ("(dy * x).sum(", "(dy * x).mean(", "gradient of weight"),
    "matmul_backward": ("a.T @ dy", "a.T @ (0 * dy + 1)", "gradient of b"),
    "cumsum_backward": ("axis=-1)[..., ::-1]", "axis=-1)", "gradient of x"),
    "gather_backward": ("np.add.at(total, ids, dy)", "total[ids] += dy", "gradient of table"),
    "logsumexp_backward": (
        "np.exp(x - y[..., None])",
        "np.exp(x) / np.exp(y[..., None])",
        "gradient of x",
    ),
    "normalize_backward": (
        "y * (dy * y).sum(axis=-1, keepdims=True)",
        "y * dy * y",
        "gradient of x",
    ),
    "layer_norm_backward": (" - dy.mean(axis=-1, keepdims=True)", "", "gradient of x"),
    "cube_root": ('{"y"}', '{"x", "y"}', "must not keep x"),
    "round_through": (
        "{out_grads[0]}",
        "{out_grads.size() ? NodeEntry{} : out_grads[0]}",
        "gradient of x",
    ),
    "pair_means": (
        '2 * n)")\n    .add_output("y", DType::kFloat64, "(..., n)',
        'n)")\n    .add_output("y", DType::kFloat64, "(..., n / 2)',
        "last axis",
    ),
    "min_and_max": ("call.req[1]", "call.req[0]", "req"),
    "running_max": ("largest = -INFINITY", "largest = 0", "must give -5"),
    "maskless_dropout": ("dx[i] = is_train ?", "dx[i] = is_train || true ?", "gradient of data"),
    "track_range": ("std::abs(x[i])", "x[i]", "largest must be 7"),
    "cancel_negations": (" and inner.op is opbook.ops.negative", "", "other results"),
    "fold_constants": (
        "set(names) <= set(values)",
        "len(names) == 1 and names[0] in values",
        "must leave the nodes",
    ),
    "square": ("threadIdx.x", "blockIdx.x", "y[1] is nan"),
    "add_vectors": ("if (i < n) ", "", "out-of-bounds"),
    "scale_any_size": (
        "for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += threads)",
        "const int run = n / threads + 1, first = (blockIdx.x * blockDim.x + threadIdx.x) * run;\nfor (int i = first; i < n && i < first + run; ++i)",
        "#.......",
    ),
    "relu_backward": ("x[i] > 0 ? dy[i] : 0", "(x[i] > 0) * dy[i]", "nan"),
    "add_bias": (
        "c = blockIdx.x * blockDim.x + threadIdx.x, r =",
        "r = blockIdx.x * blockDim.x + threadIdx.x, c =",
        "The budget is 1.75",
    ),
    "histogram": ("atomicAdd(&counts[values[i]], 1)", "counts[values[i]] += 1", "race"),
    "embedding_backward": (
        "atomicAdd(&d_table[row * width + c], dy[i * width + c])",
        "d_table[row * width + c] += dy[i * width + c]",
        "race",
    ),
    "bias_backward": ("d_bias[c] = sum", "d_bias[c] += sum", "starts as NaN"),
    "window_sums": (
        "sum += tile[t + k]",
        "sum += first + t + k < n ? x[first + t + k] : 0",
        "The budget is 1.25",
    ),
    "block_sum": (
        "if (t < half) partial[t] += partial[t + half]",
        "if (t < half) partial[t * 256 / half] += partial[t * 256 / half + 128 / half]",
        "bank conflicts",
    ),
    "warp_max": ("top = -INFINITY", "top = 0", "maxima[0] is 0"),
    "softmax_backward": ("__shfl_xor_sync", "__shfl_down_sync", "dx["),
    "transpose": ("tile[32][33]", "tile[32][32]", "#" * 32),
    "prefix_sums": ("__syncthreads();  // All", "// All", "race in shared memory"),
    "tiled_matmul": ("__syncthreads();  // All", "// All", "race in shared memory"),
    "flip": ("{}, kAllDevices)", "{})", "gradient"),
    "buggy_tanh": ("dy * (1 - y * y)", "dy.mean() * (1 - y * y)", "gradient of x"),
    "buggy_center": ("x = x - x.mean(", "x[...] = x - x.mean(", "inputs of x"),
    "buggy_max": (
        "is_top.sum(axis=-1, keepdims=True)",
        "is_top.any(axis=-1, keepdims=True)",
        "gradient of x",
    ),
    "buggy_relu": ("out_data[0] > 0", "out_data[0] >= 0", "gradient of data"),
    "buggy_mish": ("softplus(x)", "log1p(exp(x))", "gradient of x"),
    "buggy_double": ("i < count; i += 4", "i + 4 <= count; i += 4", "never wrote"),
    "buggy_mean": ("sum = sum + x[row * width + j]", "sum = T(sum + x[row * width + j])", "dtypes"),
    "buggy_reverse": ("__syncthreads", "__syncwarp", "race in shared memory"),
    "buggy_total": ("i < n ? x[i] : 0", "x[min(i, n - 1)]", "total[0]"),
    "rms_norm_backward": ("dy * (1 + weight)\n", "dy * weight\n", "d_x["),
    "row_variance": (
        "(row[j] - mean) * (row[j] - mean)",
        "row[j] * row[j] - mean * mean",
        "variances[",
    ),
    "rope_backward": ("cos - dy[:, ::2]", "cos + dy[:, ::2]", "d_x["),
    "linear_backward": ("->nk", "->kn", "d_weight must be float64 of shape (5, 4)"),
    "matvec": (
        "int j = threadIdx.x; j < columns; j += 32",
        "int j = 0; j < columns * !threadIdx.x; ++j",
        "The budget is 2.25",
    ),
    "transposed_matmul": ("right[16][18]", "right[16][16]", "bank conflicts"),
    "attention_backward": ("dy, ds", "dy, scale * ds", "d_bias["),
    "merge_attention": (
        "np.logaddexp(lse_1, lse_2)",
        "np.log(np.exp(lse_1) + np.exp(lse_2))",
        "out[",
    ),
    "window_mask": ("np.arange(m - n, m)", "np.arange(n)", "mask["),
    "smoothed_loss_backward": ("counts.sum()", "len(counts)", "d_logits["),
    "capped_loss_backward": ("dy[:, None]", "dy[0]", "d_logits["),
    "online_logsumexp": ("own_top = -3e38f", "own_top = 0", "results[0]"),
    "compose_steps": ("np.matmul(a_2, a_1)", "np.matmul(a_1, a_2)", "a["),
    "average_backward": ("gate[t + 1] * g", "gate[t] * g", "d_gate["),
    "warp_scan": ("if (lane >= reach)", "if (lane > reach)", "h["),
    "pack_int4": ("levels[::2] & 15 |", "levels[::2] |", "packed["),
    "scales_backward": (".sum(axis=-1)", ".mean(axis=-1)", "d_scales["),
    "csr_from_coo": (", minlength=count", "", "indptr must be"),
    "neighbor_mean_backward": (
        "np.add.at(dx, indices, values[:, None] * incoming)",
        "dx[indices] += values[:, None] * incoming",
        "d_x[",
    ),
    "spmv": ("entry < end;", "entry < min(end, indptr[row] + 32);", "y[2]"),
    "int4_dot": ("int(word << (28 - 4 * i))", "(word << (28 - 4 * i))", "y["),
}


def graded(name, text, folder):
    file = folder / os.path.basename(EXERCISES[name].file)
    file.write_bytes(text.encode())
    return grade(EXERCISES[name], file)


@pytest.mark.parametrize("name", every_third(EXERCISES))
def test_only_the_solution_passes(name, tmp_path):
    solution, stub = (EXERCISES[name].text(is_solved) for is_solved in (True, False))
    assert graded(name, solution, tmp_path) is None
    unsolved = str(graded(name, stub, tmp_path) or "")
    assert unsolved and "does not build" not in unsolved and "To reproduce" not in unsolved
    old, new, words = WRONG[name]
    assert solution.count(old) == 1
    assert words in str(graded(name, solution.replace(old, new), tmp_path))


def test_the_course_is_whole():
    assert len(EXERCISES) >= 40 and {x.track for x in EXERCISES.values()} == {
        "operators",
        "cuda",
        "bugs",
        "models",
    }
    for exercise in EXERCISES.values():
        assert exercise.hints() and "Read: " in exercise.text(False)
        assert not any(
            f"[{mark}]" in exercise.text(solved)
            for mark in ("hint", "stub", "solution")
            for solved in (True, False)
        )
    assert 3 * sum(
        x.title.startswith("Backward") or x.name in BACKWARD for x in EXERCISES.values()
    ) >= len(EXERCISES)


BACKWARD = ["round_through", "flip", "buggy_tanh", "buggy_max", "buggy_relu"]


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("sine_backward", "\n", "\r\n"),
        ("first_formula", "// Your", "\ufeff// Your"),
        (
            "buggy_max",
            "is_top / is_top.sum(axis=-1, keepdims=True)",
            "(is_top & (is_top.cumsum(-1) == 1))",
        ),
        (
            "block_sum",
            "if (t < half) partial[t] += partial[t + half]",
            "if (t < half) partial[t] = partial[t + half] + partial[t]",
        ),
        ("transpose", "tile[32][33]", "tile[32][35]"),
        ("warp_max", "__shfl_xor_sync", "__shfl_down_sync"),
    ],
)
def test_another_right_answer_passes(name, old, new, tmp_path):
    solution = EXERCISES[name].text(True)
    assert old in solution and graded(name, solution.replace(old, new), tmp_path) is None


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("warp_max", "top = -INFINITY", "top = -1e30f", "maxima[2]"),
        ("logsumexp_backward", "np.exp(x - y[..., None])", "np.exp(x - x.max(initial=0)) / np.exp(y - x.max(initial=0))[..., None]", "gradient of x"),
        ("histogram", "if (i < n) atomicAdd(&counts[values[i]], 1)", "if (i == 0) for (int j = 0; j < n; ++j) counts[values[j]] += 1", "idle"),
        ("add_vectors", "if (i < n) ", "", "of a"),
        ("merge_attention", "np.logaddexp(", "(lambda a, b: a + np.log(1 + np.exp(b - a)))(", "expected"),
        ("smoothed_loss_backward", "np.logaddexp.reduce(logits, axis=1, keepdims=True)", "np.log(np.exp(logits).sum(1, keepdims=True))", "d_logits"),
        ("warp_scan", "for (int reach = 1;", "for (int t = 1; t < 32; ++t) { float e = __shfl_up_sync(~0u, sum, 1); if (lane == t) sum += product * e; } for (int reach = 32;", "instructions"),
    ],
)  # fmt: skip
def test_a_subtler_wrong_answer_fails(name, old, new, words, tmp_path):
    solution = EXERCISES[name].text(True)
    told = str(graded(name, solution.replace(old, new), tmp_path))
    assert old in solution and words in told and "argument 1" not in told


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("def f(:", "SyntaxError"),
        ("import os; os._exit(0)", "ended the process"),
        ("import ctypes; ctypes.string_at(1)", "Segmentation fault"),
        ("1 / 0", 'sine_backward.py", line 1'),
        ("", "must register an op named sine_backward"),
    ],
)
def test_a_broken_file_is_a_failed_grade(text, words, tmp_path):
    told = str(graded("sine_backward", text, tmp_path))
    assert words in told and "track_operators" not in told


def learn(folder, *words):
    done = subprocess.run(
        [sys.executable, "-m", "opbook", "learn", *words],
        cwd=folder,
        capture_output=True,
        text=True,
    )
    return done.returncode, done.stdout + done.stderr


def test_the_commands(tmp_path):
    assert learn(tmp_path, "list") == (
        2,
        "opbook learn: this folder has no exercises. Run `opbook learn start DIR`, and then `cd DIR`\n",
    )
    folder = tmp_path / "my exercises"
    assert learn(tmp_path, "start", folder)[0] == 0
    column = max(map(len, EXERCISES)) + 1
    states = lambda: [
        line[column:][:8].strip() for line in learn(folder / "cuda", "list")[1].splitlines()
    ]
    assert states() == ["to do"] * len(EXERCISES)
    assert "lambda is the op" in learn(folder, "hint")[1]
    assert "Did you mean transpose?" in learn(folder, "check", "transpse")[1]

    first = folder / "operators" / "first_formula.cc"
    first.write_text(learn(folder, "solution")[1])
    assert states()[0] == "edited"
    status, text = learn(folder, "check")
    assert status == 1 and "first_formula: passed" in text and "leaky_relu: not yet" in text
    assert "left 68 as they were" in learn(folder, "start", ".")[1] and states()[0] == "passed"

    (folder / "cuda" / "transpose.cu").write_text(
        EXERCISES["transpose"].text(True).replace("33", "32")
    )
    assert learn(folder, "check", "cuda/transpose.cu")[0] == 1 and "failed" in states()
    assert (folder / "cuda" / "transpose.budget.svg").read_text().startswith("<svg")
    (folder / ".opbook-learn.json").write_text("[]")
    assert "is damaged" in learn(folder, "list")[1]


def test_grades_of_version_1_are_read(tmp_path):
    learn(tmp_path, "start", ".")
    shutil.copy(ROOT / "tests" / "saved" / "learn-1.json", tmp_path / ".opbook-learn.json")
    for name in ("first_formula", "leaky_relu"):
        (tmp_path / EXERCISES[name].file).write_text("// My answer.\n")
    listed = learn(tmp_path, "list")[1].splitlines()
    assert any("first_formula" in line and "passed" in line for line in listed)
    assert any("leaky_relu" in line and "failed" in line for line in listed)


def test_watch_grades_a_file_when_it_is_saved(tmp_path):
    learn(tmp_path, "start", ".")
    command = [sys.executable, "-m", "opbook", "learn", "watch"]
    default_sigint = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, preexec_fn=default_sigint
    ) as watch:
        try:
            assert any("Ctrl-C" in line for line in watch.stdout)
            (tmp_path / "answer").write_text(EXERCISES["square"].text(True))
            (tmp_path / "answer").replace(tmp_path / "cuda" / "square.cu")
            assert next(line for line in watch.stdout if line.strip()) == "square: passed.\n"
        finally:
            watch.send_signal(signal.SIGINT)
    assert watch.returncode == 0
