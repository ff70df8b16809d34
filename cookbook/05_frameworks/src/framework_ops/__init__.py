"""ROI Align. Each op is an attribute of this package, and `library` holds those in C++."""

import opbook

from . import roi_align_custom_op
from ._native import *  # noqa: F403

roi_align_py = opbook.get_op(f"{roi_align_custom_op.__name__}::roi_align_py")
