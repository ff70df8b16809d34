"""Softmax. Each op is an attribute of this package, and `library` holds those in C++."""

import opbook

from . import softmax_custom_op
from ._native import *  # noqa: F403

softmax_py = opbook.get_op(f"{softmax_custom_op.__name__}::softmax_py")
