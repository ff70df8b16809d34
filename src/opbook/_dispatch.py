"""The one Python hook of a call: it gets those whose arguments are not all plain NumPy arrays."""

from typing import Any

from opbook import _core
from opbook._arrays import as_array, as_inputs
from opbook._devices.device import CPU, Device
from opbook._devices.find import common_device, device_named, device_of
from opbook._form import Form
from opbook._graph import symbol, tape
from opbook._graph.node import Options
from opbook._hosts.find import ENTRIES, Route, entry_for


def _call_on_arrays(
    form: Form, inputs: list[Any], out: Any, req: Any, options: Options, asked: Device | None
) -> Any:
    """Arrays on a device, subclasses of ndarray, scalars, and tuples of outputs."""
    facts = form.facts
    several = isinstance(out, tuple | list)
    given = list(out) if several else [out]
    places = [
        ("device=", asked),
        *((a.name, device_of(x)) for a, x in zip(facts.inputs, inputs, strict=True)),
    ]
    device = common_device([*places, *(("out", device_of(t)) for t in given)], facts.name)
    for target in given:
        if target is not None and not device_of(target):
            raise TypeError(
                f"{facts.name}: out must be {device.arrays}; got {type(target).__name__}"
            )
    plain = [None if t is None else as_array(t, f"{facts.name}: out") for t in given]
    arrays = as_inputs(form, inputs, device=device)
    result = device.call(form.core, arrays, plain if several else plain[0], req, options.visit())
    if out is None:
        return result
    if form.facts.num_visible == 1:
        return result if given[0] is None else given[0]
    return tuple(made if own is None else own for own, made in zip(given, result, strict=True))


def dispatch(
    node: _core.Node,
    inputs: list[Any],
    out: Any,
    req: Any,
    train: bool | None,
    name: str | None,
    key: int | None,
    state: _core.State | None,
    device: object,
) -> Any:
    if type(device) is Route:
        return device.entry(node, inputs, out, req, train, key, state, device.device)
    for value in inputs:
        kind = type(value)
        if entry := ENTRIES[kind] if kind in ENTRIES else entry_for(value):
            return entry(node, inputs, out, req, train, key, state, device)
    form, options = Form(node), Options(train, key, state)
    asked = None if device is None else device_named(device, form.facts.name)
    symbols = [value for value in inputs if isinstance(value, symbol.Symbol)]
    if not symbols and (name is None or any(value is not None for value in inputs)):
        return _call_on_arrays(form, inputs, out, req, options, asked)
    if out is not None or not (req is None or (isinstance(req, str) and req == "write")):
        raise TypeError(
            f"{form.facts.name}: out and req cannot be given in a call on symbols, which makes a "
            "new value. To accumulate gradients, use bind(grad_req='add')"
        )
    traced = [isinstance(value, tape.Traced) for value in symbols]
    if any(traced) and not all(traced):
        raise TypeError(
            f"{form.facts.name}: a Variable, which has no value, was mixed with a value inside vjp"
        )
    if asked not in (None, CPU) and not any(traced):
        raise TypeError(
            f"{form.facts.name}: a node of a graph runs where the arrays that are bound are; "
            f"got device={device!r}"
        )
    outputs = (
        tape.call(form, inputs, options, asked)
        if any(traced)
        else symbol.call(form, inputs, options, name)
    )
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


_core.set_dispatch(dispatch)
