"""The fused CPU engine: the same weights and results as the layers, in Numba."""
