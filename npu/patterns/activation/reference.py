"""A gated activation, tanh × sigmoid. Each row has a scale and a bias for each of the two."""

import numpy as np

ONE_TILE = ["128x2048 128x2:float32 128x2:float32"]
MANY_TILES = ["256x4096 256x2:float32 256x2:float32"]
RAGGED = ["1x1 1x2:float32 1x2:float32", "131x2051 131x2:float32 131x2:float32"]
PROFILE = "2048x4096:bfloat16 2048x2 2048x2"


def gated(x: np.ndarray, scales: np.ndarray, biases: np.ndarray) -> np.ndarray:
    signal, gate = (x * scales[:, [n]] + biases[:, [n]] for n in range(2))
    return np.tanh(signal) / (1 + np.exp(-gate))
