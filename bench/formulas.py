"""The textbook formulas that `fuse` is raced on, written once for every array library."""

import math
from types import SimpleNamespace

#: Sinkhorn's regularisation.
EPSILON = 0.1


def written_with(xp, logsumexp=None, compiler=lambda formula: formula):
    """The formulas on the functions of the module `xp`, each passed through `compiler`."""

    def shifted_logsumexp(x, axis):
        """Several times as fast as SciPy's."""
        top = x.max(axis, keepdims=True)
        return xp.log(xp.exp(x - top).sum(axis)) + top.squeeze(axis)

    logsumexp = logsumexp or shifted_logsumexp

    def gelu(x):
        # `x**3` would have NumPy spend most of its time in `pow`.
        return 0.5 * x * (1 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))

    def swiglu(gate, x):
        return gate / (1 + xp.exp(-gate)) * x

    def mish(x):
        return x * xp.tanh(xp.log1p(xp.exp(x)))

    def huber(x, target):
        error = abs(x - target)
        return xp.where(error < 1, 0.5 * error**2, error - 0.5).mean(-1)

    def layer_norm(x, weight, bias):
        centred = x - x.mean(-1, keepdims=True)
        return centred / xp.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * weight + bias

    def rms_norm(x, weight):
        return x / xp.sqrt((x**2).mean(-1, keepdims=True) + 1e-5) * weight

    def batch_norm(x, weight, bias):
        centred = x - x.mean(0)
        return centred / xp.sqrt((centred**2).mean(0) + 1e-5) * weight + bias

    def sinkhorn(cost, potential, axis=1):
        return -EPSILON * logsumexp((potential - cost) / EPSILON, axis)

    def kl(p, q):
        return (p * xp.log(p / q)).sum(-1)

    def adam(weight, grad, mean, square):
        mean, square = 0.9 * mean + 0.1 * grad, 0.999 * square + 0.001 * grad**2
        return weight - 0.001 * mean / (xp.sqrt(square) + 1e-8), mean, square

    def softmax(x):
        weights = xp.exp(x - x.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True)

    def causal_softmax(scores, mask, scale):
        return softmax(xp.where(mask, scores * scale, -math.inf))

    def biased_gelu(x, bias):
        return gelu(x + bias)

    formulas = gelu, swiglu, mish, huber, layer_norm, rms_norm, batch_norm, sinkhorn, kl, adam
    formulas += softmax, causal_softmax, biased_gelu
    return SimpleNamespace(**{formula.__name__: compiler(formula) for formula in formulas})
