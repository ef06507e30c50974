from functools import partial

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels._adapters.joiner import JOINER
from numba_kernels._core.jobs import job

from .support.joiner import assert_as_promised, joiner_batch
from .support.numerics import assert_close, assert_same_bits, wide
from .support.peers import import_peer

#: Each sample's upstream gradient.
WEIGHTS = np.float32([2, 0, -0.5])
OPTIONS = {"activation": "relu", "blank": -1, "fastemit_lambda": 0.25}


def batch_of(rng, dtype="float32", blank=0):
    return joiner_batch(rng, [5, 3, 4], [2, 3, 0], 4, 5, dtype, blank)


def expected_gradients(batch, weights=WEIGHTS, **options):
    totals = [x if x is None else np.zeros(x.shape) for x in batch[:4]]
    for b, weight in enumerate(weights):
        alone = [x if i in (2, 3) else x[b : b + 1] for i, x in enumerate(batch)]
        grads = nk.reference.rnnt_joiner_loss_and_grad(*alone, grad_scale=float(weight), **options)[1]
        for i, grad in enumerate(grads):
            if grad is not None:
                totals[i][slice(b, b + 1) if i < 2 else ...] += grad
    return totals


def test_a_residual_of_the_wrong_size_is_refused(rng):
    batch = batch_of(rng)
    out = [np.empty_like(x) for x in batch[:4]]
    with pytest.raises(ValueError, match="saved lattice must"):
        JOINER.gradients(out, WEIGHTS, *batch, "tanh", 0, 0.0, residual=np.zeros(4, np.int32))


def test_the_longest_lattices_fill_the_residual(rng):
    encoder, predictor, *rest = joiner_batch(rng, [3, 3], [2, 2])
    batch = encoder[:, :3], predictor[:, :3], *rest
    residuals = [np.full(JOINER.residual_shape(*batch), junk, np.int32) for junk in (1, 2)]
    for residual in residuals:
        JOINER.losses(*batch, "tanh", 0, 0.0, residual=residual)
    assert_same_bits(*residuals)


class TestTorch:
    @pytest.fixture(autouse=True)
    def _import(self):
        self.torch, self.loss = import_peer("torch"), import_peer("numba_kernels.torch").rnnt_joiner_loss
        self.bridge = import_peer("numba_kernels._adapters.torch.tensors")
        self.weights = self.torch.tensor(WEIGHTS)

    def tensor(self, array):
        if array.dtype.name == "bfloat16":
            return self.torch.from_numpy(array.view(np.int16)).view(self.torch.bfloat16)
        return self.torch.from_numpy(array)

    def tensors(self, batch, wanted=range(4)):
        tensors = [x if x is None else self.tensor(x) for x in batch]
        return [x.requires_grad_() if i in wanted and x is not None else x for i, x in enumerate(tensors)]

    def total(self, *tensors, **options):
        return self.loss(*tensors, reduction="none", **options) @ self.weights

    def check(self, grads, expected):
        assert_as_promised([x if x is None else self.bridge.as_array(x) for x in grads], expected)

    @pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
    @pytest.mark.parametrize("options", [{}, {"activation": None}, OPTIONS], ids=str)
    def test_each_sample_has_its_own_weight(self, dtype, options, rng):
        batch = batch_of(rng, dtype, options.get("blank", 0))
        batch[2], batch[3] = batch[2].copy("F"), None if options is OPTIONS else batch[3]
        tensors = self.tensors(batch)
        self.total(*tensors, **options).backward()
        self.check([x if x is None else x.grad for x in tensors[:4]], expected_gradients(batch, **options))

    @pytest.mark.parametrize("wanted", range(4))
    def test_the_backward_pass_does_not_repeat_the_forward_pass(self, wanted, rng, kernels_run):
        tensors = self.tensors(batch := batch_of(rng), [wanted])
        total = self.total(*tensors)
        kernels_run.clear()
        grads = [self.torch.autograd.grad(total, tensors[wanted], retain_graph=True)[0] for _ in range(2)]
        self.check(grads, [expected_gradients(batch)[wanted]] * 2)
        assert "spread_tile_gradient" in kernels_run
        assert not {"gather_tile_edges", "sum_paths"} & set(kernels_run)

    def test_equal_calls_share_a_plan(self, rng):
        tensors, counts = self.tensors(batch_of(rng)), set()
        for _ in range(3):
            self.total(*tensors).backward()
            counts.add(job.cache_info().currsize)
        assert len(counts) == 1

    def test_both_modes_against_finite_differences(self, rng):
        tensors = self.tensors([np.nan_to_num(x) for x in batch_of(rng, "float64")])
        assert self.torch.autograd.gradcheck(
            partial(self.loss, reduction="none"), tensors, check_forward_ad=True, fast_mode=True
        )

    @pytest.mark.parametrize("dynamic", [False, True])
    def test_compile(self, dynamic, rng):
        tensors = self.tensors(batch := batch_of(rng, blank=-1))
        step = self.torch.compile(
            partial(self.total, **OPTIONS), fullgraph=True, dynamic=dynamic, backend="aot_eager"
        )
        self.check(
            self.torch.autograd.grad(step(*tensors), tensors[:4]), expected_gradients(batch, **OPTIONS)
        )

    def test_the_operator_describes_itself(self, rng):
        arguments = (*self.tensors([np.nan_to_num(x) for x in batch_of(rng)]), "tanh", 0, 0.0, True)
        operator = self.torch.ops.numba_kernels.rnnt_joiner_loss.default
        outcomes = self.torch.library.opcheck(
            operator, arguments, test_utils=("test_schema", "test_faketensor")
        )
        assert set(outcomes.values()) == {"SUCCESS"}

    def test_a_forward_pass_that_saved_nothing(self, rng, kernels_run):
        tensors = self.tensors(batch := batch_of(rng))
        losses, saved = self.torch.ops.numba_kernels.rnnt_joiner_loss(*tensors, "tanh", 0, 0.0, False)
        self.check(
            self.torch.autograd.grad(losses, tensors[:4], self.weights),
            expected_gradients(batch),
        )
        assert (saved.numel(), kernels_run.count("sum_paths")) == (0, 2)

    def test_vmap_of_grad_and_no_second_derivative(self, rng):
        encoder, *rest = self.tensors(batch := batch_of(rng), ())
        grad = self.torch.func.grad(lambda x: self.total(x, *rest))
        expected = [expected_gradients([x, *batch[1:]])[0] for x in (batch[0], -batch[0])]
        self.check(self.torch.vmap(grad)(self.torch.stack([encoder, -encoder])), expected)
        with pytest.raises(NotImplementedError, match="first derivatives only"):
            self.torch.func.grad(lambda x: grad(x).sum())(encoder)

    def test_errors(self, rng):
        tensors = self.tensors(batch := batch_of(rng))
        with pytest.raises(TypeError, match="bias must be a tensor"):
            self.loss(*tensors[:3], batch[3], *tensors[4:])
        with pytest.raises(ValueError, match="encoder must have shape"):
            self.loss(tensors[0][0, 0], *tensors[1:])
        for options in ({"activation": "identity"}, {"fastemit_lambda": -1}, {"reduction": "avg"}):
            with pytest.raises(ValueError, match=f"{next(iter(options))} must"):
                self.loss(*tensors, **options)


class TestJax:
    @pytest.fixture(autouse=True)
    def _import(self):
        self.jax, self.loss = import_peer("jax"), import_peer("numba_kernels.jax").rnnt_joiner_loss

    def total(self, layer, rest, **options):
        return self.loss(*layer, *rest, reduction="none", **options) @ WEIGHTS

    @pytest.mark.parametrize(("dtype", "options"), [("float32", {}), ("bfloat16", OPTIONS)], ids=str)
    def test_each_sample_has_its_own_weight_under_jit(self, dtype, options, rng, kernels_run):
        batch = batch_of(rng, dtype, options.get("blank", 0))
        batch[3] = None if options else batch[3]
        grads = self.jax.jit(self.jax.grad(partial(self.total, **options)))(batch[:4], batch[4:])
        assert_as_promised(grads, expected_gradients(batch, **options))
        assert kernels_run.count("sum_paths") == 1

    def test_the_loss_alone_and_forward_mode(self, rng):
        batch = batch_of(rng)
        assert_close(
            self.loss(*batch, activation=None),
            nk.reference.rnnt_joiner_loss(*batch, activation=None),
            "softmax",
        )
        slope = self.jax.jvp(lambda layer: self.total(layer, batch[4:]), (batch[:4],), (batch[:4],))[1]
        terms = [
            np.nan_to_num(grad * wide(x)) for grad, x in zip(expected_gradients(batch), batch, strict=False)
        ]
        assert_close(slope, sum(map(np.sum, terms)), "rnnt", sum(np.abs(term).sum() for term in terms))

    def test_vmap_of_grad(self, rng):
        encoder, *others = batch = batch_of(rng)
        grad = self.jax.grad(lambda x: self.total([x, *batch[1:4]], batch[4:]))
        expected = [expected_gradients([x, *others])[0] for x in (encoder, -encoder)]
        assert_as_promised(self.jax.vmap(grad)(np.stack([encoder, -encoder])), expected)

    def test_shapes_are_checked_when_tracing(self, rng):
        encoder, predictor, weight, *rest = batch_of(rng)
        with pytest.raises(ValueError, match=r"weight must have shape \(D, 4\)"):
            self.jax.eval_shape(self.loss, encoder, predictor, weight.T, *rest)
