"""From the runtime's calling convention to CustomOp's forward and backward."""

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from opbook import _core
from opbook._custom import resources
from opbook._custom.protocol import CustomOp, CustomOpProp
from opbook._custom.unavailable import Unavailable, Unsized
from opbook._devices.device import CPU
from opbook._devices.find import to_host
from opbook._types import REQ_NAMES, WRITE

# Only a gradient that is left wholly unwritten is promised to be zero. Clearing all of them first
# is the quick way to keep that promise. opbook.check sets this, to see which are partly written.
watches_gradients = ContextVar("watches_gradients", default=False)


class Parsed:
    """A Python op's ``parsed``: its Prop, and the names that the Prop lists."""

    def __init__(self, op: str, prop: CustomOpProp) -> None:
        self.op = op
        self.prop = prop
        self.declares_dtypes = prop.dtypes is not None
        self.arguments = self.names("list_arguments")
        self.outputs = self.names("list_outputs")
        self.aux = self.names("list_auxiliary_states")
        self.num_visible = prop.num_visible_outputs()
        if prop.takes_list and self.aux:
            raise ValueError(f"{op}: an op that takes a list cannot have aux arrays")

    def names(self, method: str) -> list[str]:
        names = getattr(self.prop, method)()
        if not isinstance(names, list | tuple) or not all(isinstance(n, str) for n in names):
            raise TypeError(f"{self.op}: {method} must return a list of strings; got {names!r}")
        return list(names)

    def split(self, inputs: list[Any]) -> tuple[list[Any], list[Any]]:
        """The true inputs, and the aux arrays."""
        count = len(inputs) - len(self.aux)
        return inputs[:count], inputs[count:]


def create_state(parsed: Parsed, inputs: list[Any]) -> CustomOp:
    shapes, dtypes = [], []
    for array in parsed.split(inputs)[0] if parsed.aux else inputs:
        shapes.append(None if array is None else [*array.shape])
        dtypes.append(None if array is None else array.dtype)
    try:
        state = parsed.prop.create_operator((_core.current_device() or CPU).name, shapes, dtypes)
    except Exception as error:
        error.add_note(f"In create_operator of op {parsed.op!r}.")
        raise
    if not isinstance(state, CustomOp):
        raise TypeError(f"{parsed.op}: create_operator must return a CustomOp; got {state!r}")
    return state


def _check_written(
    op: str, name: str, given: Sequence[Any], now: Sequence[Any], result: Any
) -> None:
    if len(given) != len(now) or not all(map(operator.is_, given, now)):
        index = next((i for i, a in enumerate(given) if i >= len(now) or a is not now[i]), 0)
        how = (
            f"{name}[{index}][...] = value"
            if name == "aux"
            else f"self.assign({name}[{index}], req[{index}], value)"
        )
        raise RuntimeError(
            f"{op}: `{name}[{index}] = ...` rebinds an item of the list and writes nothing to the "
            f"caller's array. Use {how}"
        )
    if hasattr(result, "shape"):
        raise RuntimeError(
            f"{op}: the kernel returned an array, which nobody reads. Write it to {name} with "
            "self.assign"
        )


def forward(
    parsed: Parsed,
    state: CustomOp,
    context: _core.Context,
    is_train: bool,
    req: list[int],
    inputs: list[Any],
    outputs: list[Any],
) -> None:
    # On small arrays each call of a helper is felt, so the usual case makes none.
    in_data, aux = parsed.split(inputs) if parsed.aux else (inputs, [])
    names: list[str] = []
    for i, output in enumerate(outputs):
        names.append(REQ_NAMES[req[i]])
        if type(output) is tuple:
            problem = f"{parsed.op}: the size of out_data[{i}] depends on the data; use self.assign"
            outputs[i] = Unsized(output, problem, context, i)
    out_data = outputs.copy()
    token = resources.running.set([context])
    try:
        result: Any = state.forward(is_train, names, in_data, out_data, aux)  # type: ignore[func-returns-value]
    except Exception as error:
        error.add_note(f"In forward of op {parsed.op!r}.")
        raise
    finally:
        resources.running.reset(token)
    if not (result is None and len(outputs) == len(out_data) == 1 and out_data[0] is outputs[0]):
        _check_written(parsed.op, "out_data", outputs, out_data, result)
    if parsed.aux:
        _check_written(parsed.op, "aux", parsed.split(inputs)[1], aux, None)


@contextmanager
def zeroing_unwritten(grads: list[Any], req: list[int]) -> Iterator[None]:
    written = [grad for grad, code in zip(grads, req, strict=False) if code == WRITE]
    before = [to_host(grad).tobytes() for grad in written] if watches_gradients.get() else []
    for grad in [] if before else written:
        grad.fill(0)
    yield
    for grad, old in zip(written, before, strict=False):
        if to_host(grad).tobytes() == old:
            grad.fill(0)


def _declared(parsed: Parsed, name: str, arrays: list[Any]) -> list[Any]:
    """The arrays, with a stand-in for each that backward said it does not need."""
    for i, array in enumerate(arrays):
        if type(array) is tuple:
            is_loss = name == "out_grad" and not parsed.prop.need_top_grad_
            fix = "pass need_top_grad=True" if is_loss else "add it to declare_backward_dependency"
            problem = f"{parsed.op}: backward used {name}[{i}], which was not kept for it; {fix}"
            arrays[i] = Unavailable(array[0], array[1], problem)
    return arrays


def backward(
    parsed: Parsed,
    state: CustomOp,
    context: _core.Context,
    is_train: bool,
    req: list[int],
    inputs: list[Any],
    outputs: list[Any],
) -> None:
    first_input, first_output = parsed.num_visible, parsed.num_visible + len(outputs)
    out_grad = _declared(parsed, "out_grad", inputs[:first_input])
    in_data, aux = parsed.split(_declared(parsed, "in_data", inputs[first_input:first_output]))
    out_data = _declared(parsed, "out_data", inputs[first_output:])
    grads, given_aux = outputs[: len(in_data)], aux.copy()
    in_grad = grads.copy()
    names = [REQ_NAMES[r] for r in req[: len(grads)]]
    token = resources.running.set([context])
    try:
        with zeroing_unwritten(grads, req):
            result: Any = state.backward(names, out_grad, in_data, out_data, in_grad, aux)  # type: ignore[func-returns-value]
    except Exception as error:
        error.add_note(f"In backward of op {parsed.op!r}.")
        raise
    finally:
        resources.running.reset(token)
    _check_written(parsed.op, "in_grad", grads, in_grad, result)
    _check_written(parsed.op, "aux", given_aux, aux, None)
