"""What the simulator reports, and where."""

import os
import pickle
import re
import signal
import threading

import numpy as np
import pytest
from helpers import NATIVE, normal, raises

import opbook
from opbook import sim

SOURCE = NATIVE / "cuda_faults.cu"
LINES = {
    name: number
    for number, line in enumerate(SOURCE.read_text().splitlines()[1:], 2)
    for name in re.findall(r"<(\w+)>", line.partition("//")[2])
}
SHARED, GLOBAL, BOUNDS = "race in shared memory", "race in global memory", "out-of-bounds access"
FAULTS = {
    "read_after_write": (
        SHARED,
        "thread 32 of block 0 writes element 32 of s",
        "thread 31 of block 0 reads",
    ),
    "write_after_read": (SHARED, "thread 63 of block 0 writes element 0 of s", "no __syncthreads"),
    "two_writes": (GLOBAL, "thread 1 of block 0 writes element 0 of output", "thread 0"),
    "across_blocks": (GLOBAL, "of block 1 reads", "of block 0 writes", "blocks run in no order"),
    "atomic_and_plain": (GLOBAL, "reads element 0", "atomically changes"),
    "lockstep": (SHARED, "thread 8 of block 0 writes element 8"),
    "partial_syncwarp": (SHARED, "reads element 16 of s"),
    "across_warps": (SHARED, "thread 32 of block 0 writes"),
    "neighbouring_bytes": (GLOBAL, "thread 63 of block 0 reads element 0"),
    "struct_in_a_call": (SHARED, "thread 16 of block 0 writes element 16 of s"),
    "device_variable": (GLOBAL, "a __device__ variable"),
    "skipped_barrier": ("divergent barrier", "thread 0", "thread 16 of block 0 went past it"),
    "two_barriers": ("divergent barrier", "thread 0", "thread 1 of block 0 waits at this one"),
    "absent_lanes": ("divergent warp", "0xffffffff", "lane 16"),
    "own_lane": ("divergent warp", "thread 16", "0x0000ffff"),
    "past_the_end": (BOUNDS, "thread 63 of block 0 reads element 64 of data, which has 64"),
    "before_the_start": (BOUNDS, "writes element -1 of output"),
    "far_away": (BOUNDS, "writes far outside every array"),
    "shared_index": (BOUNDS, "thread 32", "32"),
    "shared_pointer": (BOUNDS, "element 32 of s, which has 32"),
    "dynamic_shared": (BOUNDS, "byte 256 of the extern __shared__ array, which has 256"),
    "local_array": (BOUNDS, "index 4", "[4]"),
    "long_memcpy": (BOUNDS, "reads element 64 of data"),
    "through_the_library": (BOUNDS, "reads element 64 of data"),
    "scratch": (BOUNDS, "byte 252 of scratch memory, which has 252"),
    "long_copy": (BOUNDS, "cudaMemcpyAsync reads element 64 of data"),
    "misaligned": ("misaligned access", "16 bytes", "element 1 of data"),
    "uninitialised": ("uninitialised shared memory", "thread 32 of block 1 reads element 32 of s"),
    "uninitialised_sum": ("uninitialised shared memory", "sum"),
    "changed_input": ("write to an input", "element 0 of data"),
    "assertion": ("failed assert", "thread 7", "!= 7"),
    "division": ("division by zero", "thread 3"),
    "endless": ("endless wait", "thread 0 of block 0"),
    "recursion": ("stack overflow", "512 KiB"),
    "host_pointer": ("host pointer", "not on the device", "launched here"),
    "after_free": ("host pointer", "not on the device"),
    "wrong_direction": ("host pointer", "cudaMemcpyAsync reads host memory"),
    "null": ("null pointer", "reads"),
    "host_reads": ("device pointer", "host code reads element 5 of data"),
    "default_stream": ("wrong stream", "kernel Copy", "default stream", "ctx.stream()"),
    "memset_stream": ("wrong stream", "cudaMemset"),
    "early_copy": ("wrong stream", "cudaMemcpy"),
    "empty_grid": ("bad launch", "grid (0, 1, 1)"),
    "large_block": ("bad launch", "block (64, 32, 1)", "1024"),
    "tall_grid": ("bad launch", "65535"),
    "large_dynamic": ("bad launch", "50000", "49152"),
    "too_much_shared": ("bad launch", "49376", "49152"),
}


# PTX has no types for arrays, and runs a warp's lanes together. So some reports differ: in their
# words, and in how many lines further on they are.
IN_PTX = {
    "lockstep": (1, "thread 0 of block 0 reads element 8", "thread 8 of block 0 writes"),
    "struct_in_a_call": (0, "thread 16 of block 0 writes byte 256 of s"),
    "local_array": (0, "thread 4 of block 0 writes byte 16 of its local memory, which has 16"),
    "recursion": (1, "512 KiB"),
    "too_much_shared": (-1, "256 bytes of shared memory, of at most 32"),
}


@pytest.fixture(scope="module", params=["ptx", "source"])
def route(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPBOOK_SIM_ROUTE", request.param)
        yield request.param


@pytest.fixture(scope="module")
def faults(route):
    return opbook.build(SOURCE, device="sim")


@pytest.fixture
def x():
    return sim.asarray(normal(64, np.float32))


def assert_found(library, name, x):
    route, (kind, *words), shift = os.environ["OPBOOK_SIM_ROUTE"], FAULTS[name], 0
    if route == "ptx" and name in IN_PTX:
        shift, *words = IN_PTX[name]
    with raises(sim.KernelError, f"{name}: {kind}", *words) as caught:
        library[name](x)
    error, line = caught.value, LINES[name] + shift
    assert (error.kind, error.file, error.line, error.route) == (kind, str(SOURCE), line, route)
    assert f"cuda_faults.cu:{line}: " in str(error) and (shift or f"<{name}>" in str(error))


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_with_its_line(faults, x, name):
    for _ in range(2):  # One finding leaves nothing behind for the next call.
        assert_found(faults, name, x)


def test_every_marked_line_is_tested():
    assert set(LINES) == set(FAULTS)


@pytest.mark.unemulated("there is no clang for Arm here")
def test_clang_finds_the_same(route, monkeypatch, x):
    monkeypatch.setenv("CXX", "clang++")
    library = opbook.build(SOURCE, name="by_clang", device="sim")
    for name in FAULTS:
        assert_found(library, name, x)


def test_unchecked_lets_races_pass_but_never_a_stray_access(faults, x):
    with sim.unchecked():
        y = faults.read_after_write(x).get()
        assert np.isnan(faults.uninitialised(x).get()[32:]).all()
        assert_found(faults, "far_away", x)
    assert np.isnan(y[:32]).all() and np.array_equal(y[32:], x.get()[31::-1])
    assert_found(faults, "read_after_write", x)


def test_a_view_has_bounds_of_its_own(faults):
    assert_found(faults, "past_the_end", sim.asarray(np.zeros(200, np.float32))[64:128])


def test_errors_of_the_host_code_name_the_op(faults, x):
    with raises(RuntimeError, "plain_lambda: ", "must be an OPBOOK_LAMBDA"):
        faults.plain_lambda(x)
    with raises(RuntimeError, "failed_call: cudaSetDevice(99) failed with cudaErrorInvalid"):
        faults.failed_call(x)
    with raises(RuntimeError, "ignored_failure: a CUDA launch failed", "invalid argument"):
        faults.ignored_failure(x)


def test_a_finding_pickles(faults, x):
    with pytest.raises(sim.KernelError) as caught:
        faults.null(x)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (str(copy), copy.kind, copy.line) == (str(caught.value), "null pointer", LINES["null"])


def test_an_endless_kernel_can_be_interrupted(faults, x):
    timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    old = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            faults.for_ever(x)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, old)
    assert_found(faults, "null", x)


@pytest.mark.parametrize("name", ["read_after_write", "default_stream", "no_guard"])
def test_check_includes_the_findings(faults, x, name):
    with pytest.raises(opbook.CheckError) as caught:
        opbook.check(faults[name], x)
    (finding,) = caught.value.report.findings
    assert finding.check == "simulator" and finding.cause
    assert f"cuda_faults.cu:{LINES.get(name, LINES['null'])}: " in finding.detail
    assert finding.detail.startswith("with data (1,), ") == (name == "no_guard")
    with pytest.raises(opbook.CheckError, match="simulator"):
        exec(
            finding.reproduce.replace("cuda_faults::", f"{faults.name}::"),
            {"opbook": opbook, "np": np},
        )


def test_a_waived_finding_is_passed_over(faults, x):
    with sim.settings(waive=["wrong-stream", "Divergent Barrier"]):
        assert np.array_equal(faults.default_stream(x).get(), x.get())
        assert np.array_equal(faults.skipped_barrier(x).get(), x.get())
        assert_found(faults, "null", x)
    with raises(ValueError, "waive must name a kind of finding", "got 'race'"):
        sim.settings(waive="race").__enter__()
