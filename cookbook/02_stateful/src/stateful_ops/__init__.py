"""Ops with state. Each is an attribute of this package, and `library` holds those in C++."""

import opbook

from . import dropout_custom_op, nearest_distance_custom_op
from ._native import *  # noqa: F403

dropout_py = opbook.get_op(f"{dropout_custom_op.__name__}::dropout_py")
nearest_distance_py = opbook.get_op(f"{nearest_distance_custom_op.__name__}::nearest_distance_py")
