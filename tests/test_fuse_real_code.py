"""Other people's functions, decorated unchanged. Each must agree with itself or be refused."""

import numpy as np
import scipy.constants
import scipy.linalg
import scipy.optimize
import scipy.spatial.distance
import scipy.special
import scipy.stats

import numba_kernels as nk

from .support.formulas import assert_same, is_offered
from .support.peers import import_peer

#: With their shape parameters.
DISTRIBUTIONS = {
    "norm": (),
    "logistic": (),
    "cauchy": (),
    "arcsine": (),
    "beta": (2.3, 0.6),
    "gamma": (2.0,),
    "weibull_min": (1.8,),
    "johnsonsu": (2.5, 2.2),
}
# What SciPy documents for a subclass to override. These hold the formulas.
METHODS = ("_pdf", "_logpdf", "_cdf", "_logcdf", "_sf", "_ppf")


def count_agreeing(functions, *args):
    """All that are offered go into one formula, so that few kernels compile."""
    offered = [function for function in functions if is_offered(function, *args)]

    def together(*args):
        return [function(*args) for function in offered]

    assert_same(nk.fuse(together)(*args), together(*args), roundings=64, message=str(offered))
    return len(offered)


def test_scipys_distributions():
    x = np.linspace(0.05, 0.95, 19)
    count = 0
    for name, shapes in DISTRIBUTIONS.items():
        methods = [getattr(getattr(scipy.stats, name), method) for method in METHODS]
        count += count_agreeing(methods, x, *shapes)
    assert count >= 30


def test_functions_that_start_by_converting_their_arguments(rng):
    x, y = rng.random((2, 9))
    distance = scipy.spatial.distance
    count_agreeing([distance.cosine, distance.sqeuclidean, distance.chebyshev, scipy.stats.entropy], x, y)
    of_one = scipy.optimize.rosen, scipy.linalg.norm, scipy.stats.zscore, scipy.constants.lambda2nu
    assert count_agreeing([*of_one, np.sinc, np.i0, np.isposinf, np.average, np.linalg.norm], x) >= 2


def test_matplotlibs_formulas(rng):
    scale = import_peer("matplotlib.scale")
    transforms = [
        scale.AsinhTransform(2.0),
        scale.InvertedAsinhTransform(2.0),
        scale.LogTransform(10),
        scale.InvertedLogTransform(10),
        scale.LogitTransform(),
        scale.LogisticTransform(),
        scale.SymmetricalLogTransform(10, 0.5, 1),
    ]
    assert count_agreeing([transform.transform_non_affine for transform in transforms], rng.random(20)) >= 4
