"""One module a contender, each run in a process of its own.

A module has `use_threads(count)`, `load(array)` and `unload(result)`. For each op that
it offers, a function of that name takes the loaded arguments and returns the call to time, or None.
It has an `out` parameter if the contender can write into a given array.
"""

#: Module name: (title, the package without which it is missing).
CONTENDERS = {
    "ours": ("numba_kernels", "numba"),
    "numpy": ("NumPy/SciPy", "scipy"),
    "torch": ("PyTorch", "torch"),
    "paddle": ("Paddle", "paddle"),
    "onednn": ("Paddle oneDNN", "paddle"),
    "jax": ("JAX", "jax"),
}
PEERS = tuple(CONTENDERS)[1:]
