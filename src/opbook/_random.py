"""The seed of random ops."""

import operator

from opbook import _core


def seed(value: int) -> None:
    """Restart the sequence of keys, of which each call of a random op draws one."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"seed: value must be an integer; got {value!r}") from None
    if not 0 <= number < 2**64:
        raise ValueError(f"seed: value must be from 0 to 2**64 - 1; got {number}")
    _core.seed(number)
