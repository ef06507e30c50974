"""JAX, jitted, with its inputs on the device already."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special

from .. import everyday, formulas

load, unload = jax.device_put, np.asarray

jax.config.update("jax_enable_x64", True)


def use_threads(count):
    """XLA sizes its pool by the cores that the process may run on."""


def _jitted(function, *arrays):
    compiled = jax.jit(function)
    return lambda: compiled(*arrays).block_until_ready()


def _pull_back(function, x, g):
    return jax.vjp(function, x)[1](g)[0]


_FORMULAS = formulas.written_with(jnp, jax.nn.logsumexp)


def fuse(name, *arrays):
    compiled = jax.jit(getattr(_FORMULAS, name))
    return lambda: jax.block_until_ready(compiled(*arrays))


def fuse_grad(name, *arrays):
    @jax.jit
    def gradients(out_grad, *operands):
        values, pull_back = jax.vjp(getattr(_FORMULAS, name), *operands)
        return pull_back(jax.tree.map(lambda value: out_grad, values))

    return lambda: jax.block_until_ready(gradients(*arrays))


def fuse_everyday(name, *arrays):
    return _jitted(getattr(everyday.written_with(jnp, special), name), *arrays)


def fuse_poisson(*arrays):
    compiled = jax.jit(jax.value_and_grad(everyday.written_with(jnp, special).poisson))
    return lambda: jax.block_until_ready(compiled(*arrays))


def copysign(x, y):
    return _jitted(jnp.copysign, x, y)


def copysign_grad(x, y, g):
    return _jitted(lambda x, y, g: _pull_back(lambda x: jnp.copysign(x, y), x, g), x, y, g)


def index_select_strided_grad(shape, index, g, axis):
    def select(x):
        return jax.lax.index_in_dim(x, index, axis, keepdims=False)

    return _jitted(lambda g: _pull_back(select, jnp.zeros(shape, g.dtype), g), g)


def index_select(x, index, axis):
    return _jitted(lambda x, index: jnp.take(x, index, axis, mode="clip"), x, index)


def index_select_grad(shape, index, g, axis):
    before = (slice(None),) * axis
    return _jitted(lambda index, g: jnp.zeros(shape, g.dtype).at[(*before, index)].add(g), index, g)


def softmax(x, axis, where=None):
    return _jitted(lambda x, where: jax.nn.softmax(x, axis, where=where), x, where)


def log_softmax(x, axis):
    return _jitted(lambda x: jax.nn.log_softmax(x, axis), x)


def logsumexp(x, axis):
    return _jitted(lambda x: jax.nn.logsumexp(x, axis), x)


def softmax_grad(y, g, axis):
    return _jitted(lambda y, g: y * (g - (y * g).sum(axis, keepdims=True)), y, g)


def log_softmax_grad(y, g, axis):
    return _jitted(lambda y, g: g - jnp.exp(y) * g.sum(axis, keepdims=True), y, g)


def _loss(x, labels, axis):
    picked = jnp.take_along_axis(x, jnp.expand_dims(labels, axis), axis)
    return (jax.nn.logsumexp(x, axis, keepdims=True) - picked).mean()


def cross_entropy(x, labels, axis):
    return _jitted(lambda x, labels: _loss(x, labels, axis), x, labels)


def cross_entropy_and_grad(x, labels, axis):
    compiled = jax.jit(jax.value_and_grad(lambda x, labels: _loss(x, labels, axis)))
    return lambda: compiled(x, labels)[1].block_until_ready()


def rnnt_grad(saved, factors):
    return _jitted(lambda saved, factors: saved * factors[:, None, None, None], saved, factors)


def ctc_loss_and_grad(logits, labels, frames, counts):
    import optax

    def loss(logits, labels, *paddings):
        return optax.ctc_loss(logits, paddings[0], labels, paddings[1]).mean()

    pairs = (logits, frames), (labels, counts)
    paddings = [(jnp.arange(array.shape[1]) >= n[:, None]).astype(logits.dtype) for array, n in pairs]
    compiled = jax.jit(jax.value_and_grad(loss))

    def call():
        # With 64-bit types on, optax would run a float32 lattice in float64.
        with jax.enable_x64(logits.dtype == jnp.float64):
            return compiled(logits, labels, *paddings)[1].block_until_ready()

    return call


def _segment_options(segments, count):
    is_sorted = bool((jnp.diff(segments) >= 0).all())
    return {"num_segments": count, "indices_are_sorted": is_sorted, "mode": "promise_in_bounds"}


def weighted_segment_sum(x, segments, count, index, weight):
    options = _segment_options(segments, count)

    def total(x, segments, index, weight):
        return jax.ops.segment_sum(x[index] * weight.reshape(-1, *[1] * (x.ndim - 1)), segments, **options)

    return _jitted(total, x, segments, index, weight)


def segment_softmax(x, segments, count):
    options = _segment_options(segments, count)

    def normalised(x, segments):
        terms = jnp.exp(x - jax.ops.segment_max(x, segments, **options)[segments])
        return terms / jax.ops.segment_sum(terms, segments, **options)[segments]

    return _jitted(normalised, x, segments)
