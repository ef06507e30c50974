"""PaddlePaddle's own kernels, called directly."""

import numpy as np
import paddle
from paddle import _C_ops as ops

use_threads = paddle.base.core.set_num_threads


def load(array):
    # Paddle takes uint16 for bfloat16.
    return paddle.to_tensor(array.view(np.uint16) if array.dtype.name == "bfloat16" else array)


def unload(tensor):
    return (tensor.astype("float32") if tensor.dtype == paddle.bfloat16 else tensor).numpy()


def copysign(x, y):
    return lambda: ops.copysign(x, y)


def copysign_grad(x, y, g):
    return lambda: ops.copysign_grad(x, y, g)[0]


def index_select_strided_grad(shape, index, g, axis):
    x = paddle.empty(shape, g.dtype)
    return lambda: ops.index_select_strided_grad(x, g, index, axis)


def index_select(x, index, axis):
    return lambda: ops.index_select(x, index, axis)


def index_select_grad(shape, index, g, axis):
    x = paddle.empty(shape, g.dtype)
    return lambda: ops.index_select_grad(x, index, g, axis)


def softmax(x, axis, where=None):
    if where is None:
        return lambda: ops.softmax(x, axis)
    bias = paddle.log(where.astype(x.dtype))
    return lambda: ops.softmax_(x + bias, axis)


def _refuse_long_rows(x, axis):
    if x.shape[axis] > 10_000:
        raise TimeoutError("its time grows faster than the row's length: minutes at these sizes")


def log_softmax(x, axis):
    _refuse_long_rows(x, axis)
    return lambda: ops.log_softmax(x, axis)


def softmax_grad(y, g, axis):
    return lambda: ops.softmax_grad(y, g, axis)


def log_softmax_grad(y, g, axis):
    _refuse_long_rows(y, axis)
    return lambda: ops.log_softmax_grad(y, g, axis)


def cross_entropy_and_grad(x, labels, axis):
    labels, options = labels.unsqueeze(axis), (False, True, True, -100, axis)
    weights = paddle.full(labels.shape, 1 / int(labels.size), x.dtype)

    def call():
        probabilities, losses = ops.cross_entropy_with_softmax(x, labels, *options)
        losses.mean()
        return ops.cross_entropy_with_softmax_grad(labels, probabilities, weights, *options)

    return call


def rnnt_grad(saved, factors):
    lengths = paddle.ones(factors.shape, "int32")
    return lambda: ops.warprnnt_grad(saved, lengths, saved, factors, 0, 0.0)


def rnnt_loss_and_grad(logits, *rest):
    logits.stop_gradient = False

    def call():
        loss = paddle.nn.functional.rnnt_loss(ops.log_softmax(logits, -1), *rest, fastemit_lambda=0.0)
        return paddle.grad(loss, logits)[0]

    return call


def weighted_segment_sum(x, segments, count, index, weight):
    weight = weight.reshape([-1, *[1] * (x.ndim - 1)])
    return lambda: paddle.geometric.send_ue_recv(x, weight, index, segments, "mul", "sum", count)
