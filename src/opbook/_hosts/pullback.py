"""The gradient of a site, on any host's values: its FGradient, replayed."""

from collections.abc import Sequence
from typing import Any, Protocol

from opbook._form import Recipe
from opbook._hosts.site import Descent, Flags, Ghost, Site


class Builder(Protocol):
    def apply(self, site: Site, operands: list[Any]) -> Sequence[Any]:
        """Run or record one step, so that it can be differentiated in turn."""

    def ghost(self, value: Any) -> Ghost: ...

    def detach(self, value: Any) -> Any: ...

    def scale(self, grad: Any, by_mean_of: list[Any]) -> Any: ...


def uses(site: Site, wanted: Flags) -> tuple[set[int], set[int]]:
    """The values that the gradient may read, whichever outputs get one; and those it may name."""
    found: tuple[set[int], set[int]] | None = site.cache.get(wanted)
    if found is None:
        count, visible = len(site.gives), site.facts.num_visible
        cases = [[i < visible for i in range(count)], [True] * count]
        cases += [[i == j for i in range(count)] for j in range(min(count, 16))]
        reads: set[int] = set()
        named = set(range(len(wanted) + count) if count > 1 else ())
        for has_grad in cases:
            try:
                recipe = site.form.recipe(site.present, has_grad, wanted)
            except Exception:  # If a gradient does come this way, pullback meets the same error.
                continue
            reads |= recipe.reads
            named.update(*(step.inputs for step in recipe.steps))
        site.cache[wanted] = found = reads, named
    return found


def residuals(
    site: Site, operands: Sequence[Any], results: Sequence[Any], wanted: Flags, builder: Builder
) -> list[Any]:
    """What pullback needs: the inputs, the outputs, and what the steps of the gradient inherit."""
    count = len(site.present)
    values = [*operands[:count], *results[: len(site.gives)]]
    for i, new in zip(site.new_aux, results[len(site.gives) :], strict=False):
        values[i] = new
    reads, named = uses(site, wanted[:count])
    kept = [
        value
        if i in reads or value is None or type(value) is Ghost
        else builder.ghost(value)
        if i in named
        else None
        for i, value in enumerate(values)
    ]
    if site.origin is site and site.facts.has_state and not site.is_carried:
        kept += [*operands[:count], *results[: site.num_compared]]
    return [*kept, *operands[count:]]


def steps_of(site: Site, has_grad: Flags, wanted: Flags) -> tuple[Recipe, list[Site]]:
    if (has_grad, wanted) not in site.cache:
        recipe = site.form.recipe(site.present, has_grad, wanted)
        steps = [
            Site(
                step.form,
                site.train,
                tuple(value >= 0 for value in step.inputs),
                tuple(step.wanted),
                site.is_carried,
                is_frozen=not site.is_carried,
                descent=Descent(site, has_grad, wanted, number),
            )
            for number, step in enumerate(recipe.steps)
        ]
        site.cache[has_grad, wanted] = recipe, steps
    found: tuple[Recipe, list[Site]] = site.cache[has_grad, wanted]
    return found


def _operand(step: Site, index: int, value: Any, builder: Builder) -> Any:
    if value is None or (type(value) is Ghost) == step.facts.ignored[index]:
        return value
    if type(value) is Ghost:
        raise RuntimeError(
            f"{step.facts.name}: the value of {step.facts.inputs[index].name} was not kept"
        )
    return builder.ghost(value)


def _inherited(site: Site, step: Site, context: list[Any], builder: Builder) -> list[Any]:
    if step.origin is not site.origin:
        if step.has_key:
            raise NotImplementedError(
                f"{site.facts.name}: its gradient uses the random op {step.facts.name}, for which "
                "a host that traces has no key. Mark that op TIsBackward"
            )
        return []
    # No gradient flows through a cache, since no result depends on it.
    is_cache = step.reruns and not step.has_memory
    return [
        builder.detach(x) if is_cache and x is not None and type(x) is not Ghost else x
        for x in context
    ]


def pullback(
    site: Site, kept: list[Any], grads: Sequence[Any], wanted: Flags, builder: Builder
) -> list[Any]:
    """The gradient of each operand, from that of each result. None stands for zero."""
    count, name = len(site.present), site.origin.facts.name
    grads = grads[: len(site.gives)]
    if not any(wanted) or all([grad is None for grad in grads]):
        return [None] * len(wanted)
    if any(wanted[count:]):
        raise NotImplementedError(
            f"{name}: cannot be differentiated twice. Its backward may use what forward left in "
            "the op's state, where no gradient can follow"
        )
    end = count + len(site.gives)
    recipe, steps = steps_of(site, tuple([grad is not None for grad in grads]), wanted[:count])
    values = [*kept[:end], *grads]
    values += [None] * (recipe.num_values - len(values) + 1)  # values[-1] stays None
    for step, (_, inputs, first, _) in zip(steps, recipe.steps, strict=True):
        operands = [_operand(step, i, values[number], builder) for i, number in enumerate(inputs)]
        outputs = builder.apply(step, operands + _inherited(site, step, kept[end:], builder))
        values[first : first + len(step.gives)] = outputs[: len(step.gives)]
    found = [values[number] for number in recipe.input_grads]
    if site.facts.signature.is_loss:  # It ignored these, but a loss weight must still count.
        incoming = [grad for grad in grads if grad is not None]
        found = [None if grad is None else builder.scale(grad, incoming) for grad in found]
    return found + [None] * (len(wanted) - count)
