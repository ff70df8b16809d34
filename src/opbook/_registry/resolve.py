"""From all that has been registered for an op, to the attributes that it ends up with."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from opbook import _core

KERNELS = ("FCompute", "FStatefulCompute")
GRADIENTS = ("FGradient", "FBackward")
OWN_PRIORITY = 10

# What an op says of its own kernels is not true of those that take their place.
_ABOUT_FORWARD = ("THandlesReq", "FInplaceOption", "TFormulaSource")
_ABOUT_GRADIENT = ("FBackwardNeeds", "THandlesNullGrads", "TIsLoss")


class Claim(NamedTuple):
    """One registration of one attribute."""

    name: str
    device: str  # "" for every device
    priority: int
    place: str
    value: Any  # as the runtime takes it; or the Definition that it is taken from
    is_own: bool = False  # it is the op's, from before anything was added

    @property
    def slot(self) -> tuple[str, ...]:
        """An op has one forward kernel and one gradient, under either of two names."""
        return next((names for names in (KERNELS, GRADIENTS) if self.name in names), (self.name,))

    @property
    def home(self) -> _core.Definition | None:
        return self.value if isinstance(self.value, _core.Definition) else None

    def clashes_with(self, other: "Claim") -> bool:
        overlaps = (self.device or "cpu") == (other.device or "cpu")
        return self.slot == other.slot and self.priority == other.priority and overlaps


def names_in(op: _core.Definition) -> set[str]:
    return {name for name, _, _ in op.attributes}


def own_claims(op: _core.Definition, place: str) -> list[Claim]:
    names = names_in(op) - {"FParseParams"}
    claims = (Claim(name, "", OWN_PRIORITY, place, op, is_own=True) for name in sorted(names))
    return list({claim.slot: claim for claim in claims}.values())


def _strongest(claims: Iterable[Claim]) -> list[Claim]:
    best = {(c.slot, c.device): c for c in sorted(claims, key=lambda claim: claim.priority)}
    return [c for c in best.values() if c.priority >= best.get((c.slot, ""), c).priority]


def _state_claims(op: str, kernels: Sequence[Claim], state: Claim | None) -> Iterator[Claim]:
    """A kernel that comes from an op with state needs that op's state, and no other."""
    homes = {c.home: c for c in kernels if c.home and c.home.has_state}
    if state and not state.is_own:
        homes[state.home] = state  # type: ignore[index]
    if len(homes) > 1:
        first, second, *_ = homes.values()
        raise ValueError(
            f"{op}: an op has one state, but {first.name} from {first.place} and {second.name} "
            f"from {second.place} each need their own. Take both from one op"
        )
    for home, claim in homes.items():
        yield claim._replace(name="FCreateOpState", device="")
        if home and "TStateIsCache" in names_in(home):
            yield claim._replace(name="TStateIsCache", device="", priority=-(2**63))


def winners(op: str, claims: Sequence[Claim]) -> list[Claim]:
    chosen = _strongest(claims)
    forward = [claim for claim in chosen if claim.slot == KERNELS]
    gradient = [claim for claim in chosen if claim.slot == GRADIENTS]
    if len(gradient) > 1 and any(
        "FGradient" in (names_in(c.home) if c.home else [c.name]) for c in gradient
    ):
        raise ValueError(
            f"{op}: FBackward cannot be set for one device while the op has an FGradient"
        )
    backward = [
        c for c in gradient if "FGradient" not in (names_in(c.home) if c.home else [c.name])
    ]

    dropped: set[str] = set()
    if not all(claim.is_own for claim in forward):
        dropped |= set(_ABOUT_FORWARD)
    if not all(claim.is_own for claim in gradient):
        dropped |= {*_ABOUT_GRADIENT, *(["THandlesReq"] if backward else [])}
    chosen = [claim for claim in chosen if not (claim.is_own and claim.name in dropped)]
    implied = []
    if len(gradient) == 1 and gradient[0].home and not gradient[0].is_own:
        about = names_in(gradient[0].home) & set(_ABOUT_GRADIENT)
        implied += [gradient[0]._replace(name=name, priority=-(2**63)) for name in about]

    # The gradient that an op made for itself may be of nodes that share its state.
    users = [*forward, *backward, *(claim for claim in gradient if claim.is_own and not backward)]
    state = next((claim for claim in chosen if claim.name == "FCreateOpState"), None)
    others = [c for c in chosen if c is not state and not (c.is_own and c.name == "TStateIsCache")]
    return _strongest([*others, *implied, *_state_claims(op, users, state)])
