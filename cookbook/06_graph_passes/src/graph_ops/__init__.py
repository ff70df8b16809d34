"""Graph passes, and their ops. Each op is an attribute of this package, and importing it registers
the passes. `library` holds what is in C++."""

import opbook

from . import bias_relu_custom_op, fuse_bias_relu, fuser, plain_batch_norm_custom_op  # noqa: F401
from ._native import *  # noqa: F403

bias_relu_py = opbook.get_op(f"{bias_relu_custom_op.__name__}::bias_relu_py")
plain_batch_norm_py = opbook.get_op(f"{plain_batch_norm_custom_op.__name__}::plain_batch_norm_py")
