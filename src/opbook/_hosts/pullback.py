"""This module differentiates a host call on any host's values, by replaying FGradient or FJvp."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Protocol

from opbook import _core
from opbook._base.abi import NULL, WRITE
from opbook._hosts.host_call import AbstractArray, GradientStep, HostCall, is_concrete
from opbook._op.parsed import Flags, Recipe, Step


class HostBuilder(Protocol):
    """A host builder makes the values of a gradient recipe in one framework."""

    @property
    def natives(self) -> Mapping[str, Callable[[Any, AbstractArray], Any]]:
        """The framework's own versions of some built-in ops, which it can shard and map."""

    def apply(self, call: HostCall, operands: list[Any]) -> Sequence[Any]:
        """Run or record one step, so that it can be differentiated in turn."""

    def abstract(self, value: Any) -> AbstractArray: ...

    def detach(self, value: Any) -> Any: ...

    def scale(self, grad: Any, by_mean_of: list[Any]) -> Any: ...


def residuals(
    call: HostCall,
    operands: Sequence[Any],
    results: Sequence[Any],
    wanted: Flags,
    builder: HostBuilder,
    also: Collection[int] = (),
) -> list[Any]:
    """What pullback needs: the inputs, the outputs, and what the steps of the gradient inherit.

    ``also`` numbers more values to keep, for pushforward.
    """
    count = len(call.present)
    values = [*operands[:count], *results[: len(call.gives)]]
    for i, new in zip(call.new_aux, results[len(call.gives) :], strict=False):
        values[i] = new
    reads, named = call.parsed.backward_uses(call.present, wanted[:count])
    kept = values.copy()
    for i, value in enumerate(values):
        if i not in reads and i not in also and is_concrete(value):
            kept[i] = builder.abstract(value) if i in named or also else None
    if call.origin is call and call.signature.has_state and not call.is_carried:
        kept += [*operands[:count], *results[: call.num_compared]]
    return [*kept, *operands[count:]]


def steps_of(
    call: HostCall, has_seed: Flags, wanted: Flags, is_jvp: bool
) -> tuple[Recipe, list[HostCall]]:
    key = has_seed, wanted, is_jvp
    if key not in call.cache:
        recipe = call.parsed.recipe(call.present, *key)
        steps, is_carried = [], call.is_carried
        for number, step in enumerate(recipe.steps):
            flags = tuple(value >= 0 for value in step.inputs), tuple(step.wanted)
            place = GradientStep(call, has_seed, wanted, number, is_jvp)
            steps.append(
                HostCall(step.parsed, call.train, *flags, is_carried, not is_carried, place)
            )
        call.cache[key] = recipe, steps
    found: tuple[Recipe, list[HostCall]] = call.cache[key]
    return found


def _operand(step: HostCall, index: int, value: Any, builder: HostBuilder) -> Any:
    if value is None or (type(value) is AbstractArray) == step.signature.ignored[index]:
        return value
    if type(value) is AbstractArray:
        raise RuntimeError(
            f"{step.signature.name}: the value of {step.signature.inputs[index].name} was not kept"
        )
    return builder.abstract(value)


def _inherited(
    call: HostCall, step: HostCall, context: list[Any], builder: HostBuilder
) -> list[Any]:
    if step.origin is not call.origin:
        if step.has_key:
            raise NotImplementedError(
                f"{call.signature.name}: its gradient uses the random op "
                f"{step.signature.name}, for which "
                "a host that traces has no key. Mark that op TIsBackward"
            )
        return []
    # No gradient flows through a cache, since no result depends on it.
    is_cache = step.reruns and not step.has_memory
    return [builder.detach(x) if is_cache and is_concrete(x) else x for x in context]


def _replay(
    call: HostCall,
    kept: list[Any],
    seeds: Sequence[Any],
    wanted: Flags,
    is_jvp: bool,
    builder: HostBuilder,
) -> list[Any]:
    end = len(call.present) + len(call.gives)
    recipe, steps = steps_of(call, tuple([seed is not None for seed in seeds]), wanted, is_jvp)
    remaining = iter(steps)

    def run(_: Step, inputs: list[Any]) -> Sequence[Any]:
        step = next(remaining)
        operands = [_operand(step, i, value, builder) for i, value in enumerate(inputs)]
        native = builder.natives.get(step.signature.name)
        if native and step.signature.op.library.name == "opbook":
            return [native(*operands)]
        return builder.apply(step, operands + _inherited(call, step, kept[end:], builder))

    return recipe.replay([*kept[:end], *seeds], run)


def _refuse_state(call: HostCall, varies: Sequence[bool]) -> None:
    if any(varies[len(call.present) :]):
        raise NotImplementedError(
            f"{call.origin.signature.name}: cannot be differentiated twice. Its backward may use "
            "what forward left in the op's state, where no gradient can follow"
        )


def pullback(
    call: HostCall, kept: list[Any], grads: Sequence[Any], wanted: Flags, builder: HostBuilder
) -> list[Any]:
    """The gradient of each operand, from that of each result. None stands for zero."""
    count, grads = len(call.present), grads[: len(call.gives)]
    if not any(wanted) or all([grad is None for grad in grads]):
        return [None] * len(wanted)
    _refuse_state(call, wanted)
    found = _replay(call, kept, grads, wanted[:count], False, builder)
    if call.signature.is_loss:  # It ignored these, but a loss weight must still count.
        incoming = [grad for grad in grads if grad is not None]
        found = [None if grad is None else builder.scale(grad, incoming) for grad in found]
    return found + [None] * (len(wanted) - count)


def plan_on_arrays(call: HostCall, wanted: Flags) -> Callable[..., list[Any]] | None:
    """Return a quicker pullback for a plain call on NumPy's arrays, if its gradient allows one.

    That takes the values and the seeds, and the call's context. Each gradient that it gives is a
    new array, since a host could not tell that two arrays share memory.
    """
    if wanted not in call.cache:
        has_seed = (True, *[False] * (len(call.gives) - 1))
        recipe, steps = steps_of(call, has_seed, wanted, False)
        given = [value for value in recipe.results if value >= 0]
        first_made = len(call.present) + 2 * len(call.gives)
        are_new = len(set(given)) == len(given) and all(value >= first_made for value in given)
        is_native = not any(step.runs_python or step.signature.random or step.aux for step in steps)

        def plan(values: list[Any], context: _core.CallContext) -> list[Any]:
            def run(step: Step, inputs: list[Any]) -> Sequence[Any]:
                req, own = (
                    [WRITE if x else NULL for x in step.wanted],
                    step.parsed.step_context(context),
                )
                return _core.invoke(step.parsed.core, inputs, None, req, own, None)

            return recipe.replay(values, run)

        call.cache[wanted] = plan if are_new and is_native else None
    found: Callable[..., list[Any]] | None = call.cache[wanted]
    return found


def pushforward(
    call: HostCall, kept: list[Any], tangents: Sequence[Any], wanted: Flags, builder: HostBuilder
) -> list[Any]:
    """The tangent of each wanted output, from that of each operand. None stands for zero."""
    varies = [tangent is not None for tangent in tangents]
    call.signature.refuse_missing_gradients(varies, "Hold it fixed")
    _refuse_state(call, varies)
    found = _replay(call, kept, tangents[: len(call.present)], wanted, True, builder)
    outputs = kept[len(call.present) :]
    for tangent, output, argument in zip(found, outputs, call.signature.outputs, strict=False):
        if tangent is not None and tuple(tangent.shape) != tuple(output.shape):
            raise ValueError(
                f"{call.signature.name}: FJvp must give {argument.name} a tangent of shape "
                f"{tuple(output.shape)}; got {tuple(tangent.shape)}"
            )
    return found
