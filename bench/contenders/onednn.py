"""Paddle's oneDNN softmax, which only a static graph reaches. `ONEDNN_VERBOSE=1` shows it running."""

import numpy as np
import paddle
from paddle import _C_ops as ops

use_threads = paddle.base.core.set_num_threads
load, unload = np.asarray, np.array

paddle.set_flags({"FLAGS_use_onednn": True})
paddle.enable_static()


def _contender(op):
    def prepare(*args, where=None):
        *arrays, axis = args
        if where is not None or arrays[0].dtype != np.float32:
            return None
        program, feed = paddle.static.Program(), {}
        with paddle.static.program_guard(program):
            names = [f"input{place}" for place in range(len(arrays))]
            result = op(*(paddle.static.data(name, arrays[0].shape, "float32") for name in names), axis)
        # Paddle's own tensors go in and come out, so that no call pays for a copy.
        for name, array in zip(names, arrays, strict=True):
            feed[name] = paddle.base.core.DenseTensor()
            feed[name].set(array, paddle.CPUPlace())
        executor, scope = paddle.static.Executor(paddle.CPUPlace()), paddle.static.Scope()
        return lambda: executor.run(program, feed, [result], return_numpy=False, scope=scope)[0]

    return prepare


softmax = _contender(ops.softmax)
log_softmax = _contender(ops.log_softmax)
softmax_grad = _contender(ops.softmax_grad)
