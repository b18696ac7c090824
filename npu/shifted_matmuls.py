"""The algorithm, in NumPy: a convolution is a sum of shifted matrix products.

One tap of the filter is a Cout x Cin matrix. It multiplies the image shifted by that tap, seen as
a matrix with a row for each channel. Every level of the ladder tiles this sum.
"""

import numpy as np


def conv2d(X: np.ndarray, W: np.ndarray, bias: np.ndarray) -> np.ndarray:
    batch, in_channels, height, width = X.shape
    out_channels, _, F, _ = W.shape
    out_height, out_width = height - F + 1, width - F + 1

    Y = np.zeros((batch, out_channels, out_height * out_width), np.float32)
    for i in range(F):
        for j in range(F):
            shifted = X[:, :, i : i + out_height, j : j + out_width].astype(np.float32)
            Y += W[:, :, i, j].astype(np.float32) @ shifted.reshape(batch, in_channels, -1)
    Y += bias.astype(np.float32)[:, None]
    return Y.reshape(batch, out_channels, out_height, out_width).astype(X.dtype)
