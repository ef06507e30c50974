"""From Python functions to cached machine code, by way of Numba."""
