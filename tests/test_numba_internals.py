"""The undocumented parts of Numba and NumPy that the package leans on. These fail first if one moves."""

import ctypes

import numba
import numpy as np

from numba_kernels._runtime import internals, threading_layer, ufuncs

SIGNATURE = (numba.int64,)


def compiled_increment(cache=None):
    dispatcher = numba.njit(lambda x: x + 1)
    if cache:
        internals.install_cache(dispatcher, cache)
    dispatcher.compile(SIGNATURE)
    return dispatcher


def test_a_dispatcher_saves_to_and_loads_from_an_installed_cache():
    class Cache:
        payload, saves = None, 0

        def load_overload(self, signature, context):
            return self.payload and internals.load_compiled(context, self.payload)

        def save_overload(self, signature, result):
            self.payload, self.saves = internals.dump_compiled(result), self.saves + 1

    cache = Cache()
    assert [compiled_increment(cache)(1), compiled_increment(cache)(2), cache.saves] == [2, 3, 1]


def test_native_addresses():
    dispatcher = compiled_increment()
    in_c = internals.native_address(dispatcher, SIGNATURE, c_abi=True)
    assert ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(in_c)(41) == 42
    assert internals.native_address(dispatcher, SIGNATURE) not in (0, in_c)


def test_the_machine_key_names_the_features():
    assert repr(internals.cpu_features()) in internals.machine_key(compiled_increment().targetctx)


def test_the_threading_layer_reports_its_start():
    threading_layer.start()
    assert internals.threading_layer_started()


def test_the_thread_count_follows_numba():
    before = numba.get_num_threads()
    numba.set_num_threads(1)
    reduced = internals.thread_count()
    numba.set_num_threads(before)
    assert (reduced, internals.thread_count()) == (1, before)


def test_a_loop_can_be_registered_for_float16():
    @ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_void_p), *[ctypes.c_void_p] * 3)
    def second_operand(operands, *_):
        ctypes.memmove(operands[2], operands[1], 2)

    address = ctypes.cast(second_operand, ctypes.c_void_p).value
    ufunc = ufuncs.binary_ufunc("second", "", [(np.dtype("f2"), address)])
    assert (ufunc.types, ufunc(np.float16(1), np.float16(2))) == (["ee->e"], 2)
