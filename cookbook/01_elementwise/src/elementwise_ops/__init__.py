"""Elementwise ops. Each is an attribute of this package, and `library` holds those in C++."""

import opbook

from . import quadratic_custom_op
from ._native import *  # noqa: F403

quadratic_py = opbook.get_op(f"{quadratic_custom_op.__name__}::quadratic_py")
