"""Ops with aux arrays. Each is an attribute of this package, and `library` holds those in C++."""

import opbook

from . import batch_norm_custom_op
from ._native import *  # noqa: F403

batch_norm_py = opbook.get_op(f"{batch_norm_custom_op.__name__}::batch_norm_py")
