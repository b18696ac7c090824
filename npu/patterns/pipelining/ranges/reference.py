"""One table added to each matrix of a batch, as positions are to a transformer's input."""

import numpy as np

ONE_TILE = ["1x128x1024 128x1024"]
MANY_TILES = ["2x256x2048 256x2048"]
RAGGED = ["1x1x1 1x1", "3x131x1027 131x1027"]
PROFILE = "16x512x2048 512x2048"
CAVEAT = (
    "All of this gain is the table's load, which the model keeps across an affine_range only. It "
    "overlaps both kinds of loop alike, and leaves out the loop vectorisation that AWS documents."
)


def add_table(x: np.ndarray, table: np.ndarray) -> np.ndarray:
    return x + table
