"""Formulas from outside deep learning, written once for every array library."""

import math
from types import SimpleNamespace

import numpy as np
import scipy.special

EARTH_RADIUS = 6371.0


def on_short_axes(xp):
    """Points, pixels and stencils."""

    def per_channel(x, scale, shift):
        return x * scale + shift

    def sum_of_squares(p):
        return p[:, 0] * p[:, 0] + p[:, 1] * p[:, 1] + p[:, 2] * p[:, 2]

    def box_areas(boxes):
        return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])

    def laplacian_2d(u):
        neighbours = u[..., 2:, 1:-1] + u[..., :-2, 1:-1] + u[..., 1:-1, 2:] + u[..., 1:-1, :-2]
        return neighbours - 4 * u[..., 1:-1, 1:-1]

    def laplacian_3d(u):
        along_0 = u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1]
        along_1 = u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
        along_2 = u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2]
        return along_0 + along_1 + along_2 - 6 * u[1:-1, 1:-1, 1:-1]

    def overlaps(a, b):
        width = xp.minimum(a[:, 2, None], b[:, 2]) - xp.maximum(a[:, 0, None], b[:, 0])
        height = xp.minimum(a[:, 3, None], b[:, 3]) - xp.maximum(a[:, 1, None], b[:, 1])
        return xp.maximum(width, 0) * xp.maximum(height, 0)

    return per_channel, sum_of_squares, box_areas, laplacian_2d, laplacian_3d, overlaps


def from_science(xp, special):
    def haversine(latitude, longitude, other_latitude, other_longitude):
        north, other_north = xp.radians(latitude), xp.radians(other_latitude)
        east = xp.radians(other_longitude - longitude)
        chord = xp.sin((other_north - north) / 2) ** 2
        chord = chord + xp.cos(north) * xp.cos(other_north) * xp.sin(east / 2) ** 2
        return 2 * EARTH_RADIUS * xp.arctan2(xp.sqrt(chord), xp.sqrt(1 - chord))

    def black_scholes(spot, strike, years, rate=0.02, volatility=0.3):
        deviation = volatility * xp.sqrt(years)
        upper = (xp.log(spot / strike) + (rate + volatility**2 / 2) * years) / deviation
        return spot * special.ndtr(upper) - strike * xp.exp(-rate * years) * special.ndtr(upper - deviation)

    def nearest_centre(points, centres):
        return xp.linalg.norm(points[:, None] - centres, axis=-1).argmin(-1)

    def poisson(weights, features, counts):
        log_rate = features @ weights / math.sqrt(len(weights))
        return (xp.exp(log_rate) - counts * log_rate + special.gammaln(counts + 1)).sum()

    return haversine, black_scholes, nearest_centre, poisson


def written_with(xp, special, compiler=lambda formula: formula):
    formulas = *on_short_axes(xp), *from_science(xp, special)
    return SimpleNamespace(**{formula.__name__: compiler(formula) for formula in formulas})


def poisson_by_hand(weights, features, counts):
    """(the value, the gradient), as a user of NumPy derives it."""
    scale = 1 / math.sqrt(len(weights))
    log_rate = features @ weights * scale
    rate = np.exp(log_rate)
    return (rate - counts * log_rate + scipy.special.gammaln(counts + 1)).sum(), (
        rate - counts
    ) @ features * scale


def ufunc_named(name):
    return getattr(np, name, None) or getattr(scipy.special, name)
