"""Whether inference, asked in any direction, agrees with a real run."""

from collections.abc import Iterator

from opbook._check.report import Result, failed, passed
from opbook._check.session import Session
from opbook._graph.infer import merge
from opbook._types import Spec


def check_inference(session: Session) -> Iterator[Result]:
    case = session.example
    facts, call = case.form.facts, session.runner.forward(case).calls[0]
    names = [argument.name for argument in (*facts.inputs, *facts.outputs)]
    truth = [None if array is None else Spec.of(array) for array in (*case.inputs, *call.outputs)]
    inputs = range(len(case.inputs))
    # Dtypes stay known, since a default for a missing one is no mistake.
    for hidden in [(), tuple(inputs), *((i,) for i in inputs[:16])]:
        given = [
            spec and (Spec(None, spec.dtype) if i in hidden else spec)
            for i, spec in enumerate(truth)
        ]
        session.runner.note(case, f"{facts.name}'s inference")
        try:
            for name, real, found in zip(names, truth, case.form.infer(given), strict=True):
                if real and found:
                    merge(real, found, f"the inferred {name}")
        except (ValueError, TypeError, RuntimeError) as error:
            asked = (
                f"without the shape of {', '.join(names[i] for i in hidden)}, " if hidden else ""
            )
            cause = (
                "FInferShape computes with a size that is still unknown, or is wrong in "
                "one direction"
            )
            yield failed("inference", f"{asked}inference contradicts the run: {error}", cause)
            return
    yield passed("inference", "agrees with the kernels, which use only what was declared")
