"""The JAX adapter's two ways to a gradient, crossed with each of JAX's transforms."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import numba_kernels as nk

from .support.layered_loss import LAYERED, layered_inputs
from .support.numerics import assert_close, random_values, wide
from .support.peers import import_peer
from .support.processes import run_code

jax = import_peer("jax")
adapter = import_peer("numba_kernels.jax")
check_grads = import_peer("jax.test_util").check_grads
sample_losses = import_peer("numba_kernels._adapters.jax.loss").sample_losses
enable_x64 = jax.enable_x64 if hasattr(jax, "enable_x64") else jax.experimental.enable_x64
jnp, P = jax.numpy, jax.sharding.PartitionSpec

REST = np.int32([[1, 2], [3, 0]]), np.int32([4, 3]), np.int32([2, 1])
WEIGHTS = np.float32([2, -1])


def losses(x):
    return adapter.rnnt_loss(x, *REST, reduction="none")


def twin(x, rest=REST):
    return nk.reference.rnnt_loss_and_grad(wide(x), *rest, reduction="none")


@pytest.fixture(params=["float32", "float16", "bfloat16"])
def x(request, rng):
    return random_values(rng, (2, 4, 3, 5), request.param)


WRAPPERS = {
    "eager": losses,
    "jit": jax.jit(losses),
    "no jit": lambda x: jax.disable_jit()(losses)(x),
    "vmap": lambda x: jax.vmap(losses, in_axes=1)(jnp.stack([-x, x], 1))[1],
    "two vmaps": lambda x: jax.vmap(jax.vmap(losses))(jnp.stack([-x, x])[None])[0, 1],
    "scan": lambda x: jax.lax.scan(lambda total, x: (total + losses(x), None), jnp.zeros(2), x[None])[0],
    "cond": lambda x: jax.lax.cond(x[0, 0, 0, 0] < 99, losses, lambda x: jnp.zeros(2), x),
    "checkpoint": jax.checkpoint(losses),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_both_modes(x, wrapper, rng):
    (expected, own), direction = twin(x), random_values(rng, x.shape, x.dtype)
    values, pull_back = jax.vjp(WRAPPERS[wrapper], x)
    assert_close(values, expected, "rnnt")
    assert_close(pull_back(WEIGHTS)[0], (own.T * WEIGHTS).T, "rnnt")
    terms = (own * wide(direction)).reshape(2, -1)
    direction[1, 3] = np.nan  # in the padding
    tangent = jax.jvp(WRAPPERS[wrapper], (x,), (direction,))[1]
    assert_close(tangent, terms.sum(1), "rnnt", np.abs(terms).sum(1))


@pytest.mark.parametrize("jacobian", [jax.jacfwd, jax.jacrev])
def test_jacobians(x, jacobian):
    assert_close(jacobian(losses)(x), np.einsum("ab,b...->ab...", np.eye(2), twin(x)[1]), "rnnt")


@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize("inner", [jax.jacfwd, jax.jacrev])
def test_second_derivatives_are_refused(x, outer, inner):
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        outer(inner(losses))(x)


def test_float64_enabled_in_one_thread(rng):
    x = rng.standard_normal((2, 50, 3, 500))
    with enable_x64(True):
        loss, grad = jax.value_and_grad(lambda x: losses(x).sum())(x)
        check_grads(losses, (x[:, :4, :, :5],), order=1)
    assert loss.dtype == grad.dtype == np.float64
    assert_close(grad, twin(x)[1], "rnnt")


def test_equal_calls_outside_jit_compile_once(x, caplog):
    def compiles(x):
        caplog.clear()
        with jax.log_compiles():
            jax.block_until_ready((losses(x), jax.grad(adapter.rnnt_loss)(x, *REST)))
            jax.block_until_ready(jax.jvp(losses, (x,), (x,)))
        return sum("Compiling" in message for message in caplog.messages)

    unseen = np.tile(x, 3)
    assert compiles(unseen) > 0
    assert compiles(unseen) == compiles(-unseen) == 0


def test_loss_scaling_comes_before_rounding():
    x = np.zeros((1, 1, 1, 1000), np.float16)
    x[..., 0] = 18
    grad = jax.grad(lambda x: 65536 * adapter.rnnt_loss(x, [[]], [1], [0]))(x)
    assert_close(grad.ravel()[1:], np.full(999, 65536 / (np.exp(18) + 999)), "rnnt")


def test_the_path_for_accelerators(x, monkeypatch):
    from numba_kernels._adapters.jax import host as jax_host

    monkeypatch.setattr(jax_host, "_in_place", jax_host._through_copies)
    x = np.tile(x, 2)  # a shape that has not been compiled with the other path
    assert_close(jax.grad(lambda x: losses(x).sum())(x), twin(x)[1], "rnnt")


@pytest.mark.parametrize("with_bias", [False, True])
def test_a_loss_with_shared_inputs(with_bias, rng):
    def layered(x, y, weight, bias=None):
        return sample_losses(LAYERED, (x, y, weight, bias), (0.5,))

    inputs = layered_inputs(rng)[: 3 + with_bias]
    with enable_x64(True):
        assert layered(*inputs).shape == (4,)
        check_grads(layered, inputs, order=1)
        check_grads(lambda x, *rest: jax.vmap(lambda x: layered(x, *rest))(jnp.stack([x, -x])), inputs, 1)
        check_grads(lambda weight: layered(*inputs[:2], weight), inputs[2:3], order=1)


def on_two_devices(dtype):
    """At a size that XLA hands to its own threads."""
    rng = np.random.default_rng(0)
    x = random_values(rng, (4, 100, 21, 100), dtype)
    rest = rng.integers(1, 100, (4, 20), np.int32), np.int32([100, 90, 80, 70]), np.int32([20, 5, 0, 19])
    expected = nk.rnnt_loss_and_grad(wide(x), *rest, reduction="sum")[1]
    total, mesh = partial(adapter.rnnt_loss, reduction="sum"), jax.sharding.Mesh(jax.devices(), ("batch",))
    step = jax.jit(jax.grad(total))

    with ThreadPoolExecutor(4) as pool:
        grads = list(pool.map(lambda x: np.asarray(step(x, *rest)), [x] * 8))
    halves = [array.reshape(2, 2, *array.shape[1:]) for array in (x, *rest)]
    grads.append(jax.pmap(jax.grad(total))(*halves).reshape(x.shape))
    grads.append(step(*jax.device_put((x, *rest), jax.NamedSharding(mesh, P("batch")))))
    set_mesh = jax.set_mesh if hasattr(jax, "set_mesh") else jax.sharding.use_mesh
    with set_mesh(jax.make_mesh((2,), ("batch",), axis_types=(jax.sharding.AxisType.Explicit,))):
        grads.append(np.asarray(step(*jax.device_put((x, *rest), P("batch")))))
    split = partial(jax.shard_map, mesh=mesh, out_specs=P("batch"))
    each = split(partial(adapter.rnnt_loss, reduction="none"), in_specs=P("batch"))
    through = jax.grad(lambda x: each(x, *rest).sum())
    grads += [through(x), jax.jit(through)(x), split(jax.grad(total), in_specs=P("batch"))(x, *rest)]
    stacked = split(lambda x, *rest: jax.vmap(lambda x: total(x, *rest))(x[None]), in_specs=P("batch"))
    grads.append(jax.jit(jax.grad(lambda x: stacked(x, *rest).sum()))(x))
    for grad in grads:
        assert_close(grad, expected, "rnnt")
    terms = (expected * wide(x)).reshape(4, -1)
    assert_close(jax.jvp(lambda x: each(x, *rest), (x,), (x,))[1], terms.sum(1), "rnnt", abs(terms).sum(1))

    def layered(*inputs):
        return sample_losses(LAYERED, inputs, (0.5,))

    with enable_x64(True):
        specs = (P("batch"), P("batch"), P(), P())
        check_grads(jax.jit(split(layered, in_specs=specs)), layered_inputs(rng), order=1)


def test_devices_and_threads():
    code = f"""
        import faulthandler
        from {__name__} import on_two_devices

        faulthandler.dump_traceback_later(600, exit=True)  # shows where a deadlock is
        on_two_devices("float32")
        on_two_devices("bfloat16")
        print("done")
    """
    assert run_code(code, JAX_NUM_CPU_DEVICES=2, JAX_PLATFORMS="cpu") == "done"
