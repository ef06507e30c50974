"""Textbook formulas, and random ones with arguments for them."""

import math

import numpy as np
import scipy.special

import numba_kernels as nk


def gelu(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def layer_norm(x, weight, bias, eps=1e-5, axis=-1):
    centred = x - x.mean(axis, keepdims=True)
    return centred / np.sqrt((centred**2).mean(axis, keepdims=True) + eps) * weight + bias


def adam(p, g, m, v, step, rate=1e-3):
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    return p - rate * (m / (1 - 0.9**step)) / (np.sqrt(v / (1 - 0.999**step)) + 1e-8), m, v


# Each keeps values of about 1, and none magnifies a rounding error much.
_UNARY = [
    "np.tanh({})",
    "np.sin({})",
    "np.cos({})",
    "(-{})",
    "abs({})",
    "np.exp(-{}**2)",
    "np.log1p(np.square({}))",
    "np.sqrt(1.5 + np.tanh({}))",
    "(2 + np.sin({}))**-1.5",
    "(2 + np.cos({}))**0.7",
    "special.erf({})",
    "special.expit({})",
    "np.clip({}, -0.71, 0.83)",
    "{}.astype(np.float64)",
    "{}.T",
    "{}[None]",
    "{}[..., None]",
    "np.radians(40 * {})",
    "(np.rad2deg({}) / 60)",
    "np.tan(np.tanh({}))",
    "np.arcsin(0.8 * np.sin({}))",
    "np.arccos(0.8 * np.cos({}))",
    "np.arctan({})",
    "np.sinh(np.sin({}))",
    "np.cosh(np.sin({}))",
    "np.arcsinh({})",
    "np.arccosh(2.5 + np.sin({}))",
    "np.arctanh(0.7 * np.sin({}))",
    "np.cbrt(2 + np.sin({}))",
    "((np.sin({}) + 5) % 3.5)",
    "({0} * ((np.sin({0}) + 5) // 3.5) * np.trunc(1.5 + 0.4 * np.cos({0})))",
    "({0} * np.heaviside(2 + np.sin({0}), 0.5) + np.signbit(np.cos({0}) - 2))",
    "special.erfc({})",
    "special.ndtr({})",
    "special.log_ndtr(np.tanh({}))",
    "special.logit(0.5 + 0.3 * np.sin({}))",
    "special.log_expit({})",
    "special.gammaln(2 + np.sin({}))",
    "special.expm1(special.log1p(np.square({})) / 4)",
    "np.nan_to_num({})",
    "({0} + np.full_like({0}, 0.25))",
    "floored({})",
]
_VIEWS = [
    "{}[1:]",
    "{}[..., ::-2]",
    "{}[-1]",
    "{}[..., 0]",
    "{}[:2, None, 1:4]",
    "np.diff({})",
    "np.diff({}, axis=0)",
    "np.squeeze({})",
    "np.expand_dims({}, 1)",
    "np.moveaxis({}, 0, -1)",
    "np.swapaxes({}, -1, -2)",
    "np.atleast_1d({})",
    "np.broadcast_to({0}, (2, *np.shape({0})))",
]
_BINARY = [
    "({} + {})",
    "({} - 0.5 * {})",
    "({} * {})",
    "({} / (1.5 + np.cos({})))",
    "np.maximum({}, {} + 0.013)",
    "np.logaddexp({}, {})",
    "np.where({0} > 0.137, {1}, 0.3 * {0})",
    "np.hypot({}, 1.5 + np.cos({}))",
    "np.arctan2({}, 1.5 + np.cos({}))",
    "np.fmax({}, {} + 0.013)",
    "np.fmin({}, {} + 0.013)",
    "special.xlog1py({}, 0.5 * np.sin({}))",
    "np.select([{0} > 0.137, {1} < -0.29], [{1}, {0}], 0.5)",
    "np.multiply({0}, {1}, out=np.ones_like({0} + {1}), where={1} > 0.137)",
    "np.tanh({} @ {} / 64)",
]
_REDUCTIONS = [
    "np.tanh({}.sum({}, keepdims={}) / 64)",
    "{}.mean({}, keepdims={})",
    "np.max({}, {}, keepdims={})",
    "{}.min({}, keepdims={})",
    "np.var({}, axis={}, keepdims={})",
    "nk.logsumexp({}, {}, keepdims={})",
    "nk.softmax({}, {})",
    "nk.log_softmax({}, {}, scale=0.5)",
    "({0} - {0}.mean({1}, keepdims=True))",
    "np.average({0}, {1}, 2 + np.sin({0}), keepdims={2})",
    "np.tanh(np.linalg.norm(2 + np.sin({}), None, {}, {}) / 64)",
    "np.ptp({}, {}, keepdims={})",
    "np.nanmean({}, {}, keepdims={})",
    "np.nanmax({}, {}, keepdims={})",
    "np.nanmin({}, {}, keepdims={})",
    "np.tanh(np.nansum({}, {}, keepdims={}) / 64)",
    "({0} * np.any({0} > 0.137, {1}, keepdims=True))",
    "({0} + np.all({0} > -0.29, {1}, keepdims=True))",
]


def floored(x):
    y = np.atleast_1d(x).copy()
    y[y < -0.29] = -0.29
    return y


_NAMES = {"np": np, "nk": nk, "special": scipy.special, "floored": floored}


def _laid_out(rng, values):
    """The same values, perhaps transposed, reversed or spaced out in memory."""
    if rng.random() < 0.5 or not values.ndim:
        return values
    order, steps = rng.permutation(values.ndim), rng.choice([1, 1, -1, 2], values.ndim)
    room = np.zeros([abs(steps[axis]) * values.shape[axis] for axis in order], values.dtype)
    view = room.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
    view[...] = values
    return view


def random_arguments(rng, dtypes):
    shape = rng.choice([1, 2, 3, 5, 5, 17, 70, 300], rng.integers(1, 4))
    while shape.prod() > 30_000:
        shape[shape.argmax()] = 5
    shapes = [shape] + [
        [length if rng.random() < 0.7 else 1 for length in shape[rng.integers(len(shape) + 1) :]]
        for _ in range(rng.integers(3))
    ]
    return [
        _laid_out(rng, np.asarray(rng.standard_normal(tuple(shape)), rng.choice(dtypes))) for shape in shapes
    ]


def random_formula(rng, arguments, steps=7):
    """A function that NumPy accepts for these arguments. Its docstring is its source."""
    values = {f"a{number}": array for number, array in enumerate(arguments)}
    lines = [f"def formula({', '.join(values)}):"]
    while len(lines) <= steps:
        names = list(values)
        x, y = names[-1] if rng.random() < 0.6 else rng.choice(names), rng.choice(names)
        kind, ndim = rng.random(), np.ndim(values[x])
        if kind < 0.15:
            text = rng.choice(_VIEWS).format(x)
        elif kind < 0.4:
            text = rng.choice(_UNARY).format(x)
        elif kind < 0.7 or not ndim:
            text = rng.choice(_BINARY).format(x, y)
        else:
            axes = tuple(int(axis) for axis in rng.permutation(ndim)[: rng.choice([1, 1, 1, 2])])
            text = rng.choice(_REDUCTIONS).format(x, None if kind > 0.95 else axes, rng.random() < 0.6)
        try:
            if np.broadcast(values[x], values[y]).size > 100_000:
                continue
            value = eval(text, _NAMES | values)
        except (ValueError, IndexError, TypeError):  # shapes that do not fit
            continue
        is_matrix_product = " @ " in text and min(ndim, np.ndim(values[y])) > 1
        if is_matrix_product or not value.size:
            continue
        values[name := f"v{len(lines)}"] = value
        lines.append(f"    {name} = {text}")
    others = rng.choice(list(values)[len(arguments) :], rng.choice([0, 0, 1, 2]))
    source = "\n".join([*lines, f"    return {', '.join([name, *others])}"])
    exec(source, scope := dict(_NAMES))
    scope["formula"].__doc__ = source
    return scope["formula"]


def parts(result):
    return result if isinstance(result, tuple | list) else (result,)


def assert_same(actual, expected, roundings=16, message=""):
    """In type, dtype and shape, and in values to so many roundings of their own or of 1."""
    assert type(actual) is type(expected), message
    for part, other in zip(parts(actual), parts(expected), strict=True):
        assert (type(part), part.dtype, part.shape) == (type(other), other.dtype, other.shape), message
        error = roundings * float(np.finfo(part.dtype).eps) if part.dtype.kind == "f" else 0
        np.testing.assert_allclose(part, other, rtol=error, atol=error, err_msg=message)


def assert_agrees(function, *args, **keywords):
    with np.errstate(all="ignore"):
        expected = function(*args, **keywords)
    assert_same(nk.fuse(function)(*args, **keywords), expected)


def is_offered(function, *args):
    """This compiles nothing, as no stand-in is returned."""

    def tried(*args):
        function(*args)

    try:
        nk.fuse(tried)(*args)
    except TypeError as error:
        if "fuse does not offer" not in str(error):
            raise
        return False
    return True


def check_values(formula, arguments):
    """NumPy's part float32 sums are the less accurate side, so the values are those of float64 arguments."""
    actual, like = nk.fuse(formula)(*arguments), formula(*arguments)
    exact = formula(*(array.astype(np.float64) for array in arguments))
    error = 200 * max(np.finfo(array.dtype).eps for array in arguments)
    assert type(actual) is type(like), formula.__doc__
    for part, typed, values in zip(parts(actual), parts(like), parts(exact), strict=True):
        assert (type(part), part.dtype, part.shape) == (type(typed), typed.dtype, typed.shape), (
            formula.__doc__
        )
        np.testing.assert_allclose(part, values, rtol=error, atol=error, err_msg=formula.__doc__)


def check_gradients(rng, formula, arguments):
    """Against central differences along a random direction, for float64 arguments."""
    cotangents = tuple(rng.standard_normal(np.shape(part)) for part in parts(formula(*arguments)))
    grads = nk.fuse(formula).grad(
        *arguments,
        out_grad=cotangents if len(cotangents) > 1 else cotangents[0],
        argnums=tuple(range(len(arguments))),
    )
    for number, (array, grad) in enumerate(zip(arguments, grads, strict=True)):
        assert (grad.shape, grad.dtype) == (array.shape, array.dtype), formula.__doc__
        direction, step = rng.standard_normal(array.shape), 1e-8
        above, below = (
            parts(formula(*arguments[:number], np.asarray(moved), *arguments[number + 1 :]))
            for moved in (array + step * direction, array - step * direction)
        )
        slope = sum(((a - b) * g).sum() for a, b, g in zip(above, below, cotangents, strict=True)) / (
            2 * step
        )
        noise = 1e-6 * math.sqrt(sum(part.size for part in cotangents))
        np.testing.assert_allclose((grad * direction).sum(), slope, 1e-5, noise, err_msg=formula.__doc__)
