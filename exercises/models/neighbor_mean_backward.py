# Backward: a weighted mean of neighbors
#
# A is the CSR matrix of values, indices and indptr. Forward is y = A @ x, with each row divided by
# the number of entries in that row of A. An empty row gives zeros. Return the gradients of values
# and of x.
#
# Read: chapter 13.
#
# [hint] np.repeat(np.arange(len(dy)), np.diff(indptr)) is the row of each entry.
# [hint] A column may come more than once, so scatter with np.add.at.

import numpy as np


def neighbor_mean_backward(dy, values, x, indices, indptr):
    # [solution]
    lengths = np.diff(indptr)
    rows = np.repeat(np.arange(len(dy)), lengths)
    incoming = dy[rows] / lengths[rows, None]
    dx = np.zeros_like(x)
    np.add.at(dx, indices, values[:, None] * incoming)
    return (incoming * x[indices]).sum(axis=1), dx
    # [stub] return np.zeros_like(values), np.zeros_like(x)
    # [/solution]
