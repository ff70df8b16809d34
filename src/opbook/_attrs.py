"""NodeAttrs: an op with its parameters, as a reader inspects it."""

import builtins
from types import SimpleNamespace
from typing import Any

from opbook import _core
from opbook._form import Form
from opbook._table import ShownAsTables, Table


def describe_dtypes(names: list[str]) -> str:
    if names == ["float16", "bfloat16", "float32", "float64"]:
        return "any float"
    return "any dtype" if len(names) == 13 else " or ".join(names)


def describe_array(argument: _core.Argument) -> str:
    notes = [describe_dtypes(argument.dtypes)]
    notes += [f"shape {argument.pattern}"] if argument.pattern else []
    notes += ["optional"] if argument.optional else []
    notes += ["only its shape is used"] if argument.ignored else []
    notes += [f"aux, starts at {argument.initial_value:g}"] if argument.aux else []
    return ", ".join(notes)


class NodeAttrs(ShownAsTables):
    """An op together with validated parameters.

    Get one from :meth:`Op.attrs`, :attr:`Symbol.attrs` or a :func:`trace`. Printed, it also lists
    the op's arrays, req modes, gradient, resources and state.
    """

    __module__ = "opbook"

    def __init__(self, form: Form) -> None:
        self._form = form

    @property
    def op(self) -> str:
        """The op's name."""
        return self._form.facts.name

    @property
    def dict(self) -> builtins.dict[str, str]:
        """Every parameter as text, defaults included."""
        names = [param.name for param in self._form.facts.op.params]
        return builtins.dict(zip(names, self._form.core.texts(), strict=True))

    @property
    def parsed(self) -> Any:
        """The typed parameters as attributes. For a Python op, its :class:`CustomOpProp`."""
        parsed = _core.parsed_object(self._form.core)
        return SimpleNamespace(**self._form.params()) if parsed is None else parsed.prop

    def _gradient_rows(self) -> list[tuple[str, str]]:
        facts = self._form.facts
        everything = [True] * len(facts.inputs)
        try:
            recipe = self._form.usual_recipe(everything, everything)
        except NotImplementedError:
            return [("FGradient", "none")]
        arrays = [*facts.inputs, *facts.outputs]
        kept = [array.name for i, array in enumerate(arrays) if i in recipe.reads and not array.aux]
        made = ", ".join(step.form.facts.name for step in recipe.steps)
        return [
            ("FGradient", f"makes {made or 'no node'}"),
            ("kept for backward", ", ".join(kept) or "nothing"),
        ]

    def _tables(self) -> list[Table]:
        facts = self._form.facts
        signature = facts.signature
        rows = [("NodeAttrs.dict", str(self.dict))]
        rows += [
            (f"TBlob {array.name}", f"input, {describe_array(array)}") for array in facts.inputs
        ]
        for i, array in enumerate(facts.outputs):
            role = "output" if i < facts.num_visible else "hidden output"
            rows.append((f"TBlob {array.name}", f"{role}, {describe_array(array)}"))
        pairs = [
            f"{facts.outputs[o].name} over {facts.inputs[i].name}" for i, o in signature.inplace
        ]
        resources = [name for name in ("scratch", "random") if getattr(signature, name)]
        state = "a cache" if signature.state_is_cache else "yes" if facts.has_state else "none"
        rows += [
            ("req", "the op handles all four" if signature.handles_req else "the op only writes"),
            ("FInplaceOption", ", ".join(pairs) or "none"),
            *self._gradient_rows(),
            ("FResourceRequest", ", ".join(resources) or "none"),
            ("op state", state),
        ]
        return [Table((), rows, f"{facts.op.library.name}::{facts.name}")]
