"""Repeatable inputs, which every worker builds for itself, and their names."""

import numpy as np


def normal(shape, dtype, seed=0):
    """Standard normal values. They repeat after a prime number of them, which is quicker to make."""
    values = np.empty(shape, dtype)
    flat = values.reshape(-1)
    period = np.random.default_rng(seed).standard_normal(min(flat.size, 250_007), np.float32).astype(dtype)
    period[period == 0] = 1  # peers disagree with each other on copysign's gradient there
    for start in range(0, flat.size, period.size):
        flat[start : start + period.size] = period[: flat.size - start]
    return values


def integers(low, high, shape):
    return np.random.default_rng(7).integers(low, high, shape)


def without_axis(shape, axis):
    return tuple(n for place, n in enumerate(shape) if place != axis % len(shape))


def between(rng, low, high):
    """A whole number, uniform in its logarithm."""
    return round(low * (high / low) ** rng.random())


def large_matrix(rng, low, high):
    """A shape of 4 to 24 million elements, in rows of `low` to `high`."""
    width = between(rng, low, high)
    return between(rng, 4e6, 24e6) // width, width


def spelled(shape, axis=-1):
    def number(n):
        return f"2^{n.bit_length() - 1}" if n > 1 << 16 and n & (n - 1) == 0 else str(n)

    text = number(shape[0]) if len(shape) == 1 else f"({', '.join(map(number, shape))})"
    return text if axis == -1 else f"{text} axis {axis}"
