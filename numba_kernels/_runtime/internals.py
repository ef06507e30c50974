"""Every use of a Numba interface that is not documented, so that an upgrade has one place to break.

`tests/test_numba_internals.py` exercises each of them.
"""

from __future__ import annotations

import pickle
from typing import Any

from numba.core import codegen, compiler, config, serialize
from numba.core.compiler_lock import global_compiler_lock
from numba.np.ufunc import parallel

compiler_lock = global_compiler_lock


def cpu_features() -> str:
    """The LLVM feature string that Numba compiles for."""
    forced = config.CPU_FEATURES
    return str(codegen.get_host_cpu_features() if forced is None else forced)


def install_cache(dispatcher: Any, cache: object) -> None:
    """Have `dispatcher` call `cache.load_overload` and `cache.save_overload`."""
    dispatcher._cache = cache


def machine_key(context: Any) -> str:
    """The triple, processor and features that `context` generates code for."""
    return repr(context.codegen().magic_tuple())


def dump_compiled(result: Any) -> bytes | None:
    """Serialise a compiled function, unless it embeds addresses of this process."""
    if result.library.has_dynamic_globals:
        return None
    return bytes(serialize.dumps(result._reduce()))


def load_compiled(context: Any, payload: bytes) -> Any:
    """The inverse of `dump_compiled`."""
    context.refresh()  # registers the runtime symbols that the code links to
    return compiler.CompileResult._rebuild(context, *pickle.loads(payload))


def native_address(dispatcher: Any, signature: tuple[Any, ...], *, c_abi: bool = False) -> int:
    """The address of a compiled specialisation, in Numba's calling convention or in C's."""
    result = dispatcher.overloads[signature]
    name = result.fndesc.llvm_cfunc_wrapper_name if c_abi else result.fndesc.llvm_func_name
    return int(result.library.get_pointer_to_function(name))


def threading_layer_started() -> bool:
    return bool(parallel._is_initialized)


def thread_count() -> int:
    """`numba.get_num_threads()` once the layer has started, without that function's two locks."""
    return int(parallel._get_num_threads())
