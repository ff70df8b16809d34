# From coordinates to CSR
#
# A matrix with `count` rows has an entry values[i] at (rows[i], columns[i]), in any order. Return
# its CSR vectors: values, indices and indptr. Within a row, keep the entries in the order given.
# Any row may be empty, the last one too.
#
# Read: chapter 13.
#
# [hint] A stable sort by row puts the entries in order.
# [hint] np.bincount gives each row's length, and indptr is the running total of those.

import numpy as np


def csr_from_coo(values, rows, columns, count):
    # [solution]
    order = np.argsort(rows, kind="stable")
    lengths = np.bincount(rows, minlength=count)
    return values[order], columns[order], np.cumsum([0, *lengths])
    # [stub] return values, columns, np.arange(count + 1)
    # [/solution]
