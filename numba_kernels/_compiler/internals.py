"""Every use of a Numba interface that is not documented, so that an upgrade has one place to break.

Numba's own pipeline optimises each small function and makes machine code of it before inlining it
anyway. Here a function only gets types and LLVM code, and a whole kernel is optimised once.
`tests/test_numba_internals.py` exercises each function.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable
from functools import cache
from typing import Any

from numba import types
from numba.core import callconv, codegen, compiler, config, errors, funcdesc, ir, lowering
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.targetconfig import ConfigStack
from numba.core.typed_passes import type_inference_stage
from numba.core.typing import templates
from numba.np.ufunc import parallel

compiler_lock = global_compiler_lock


def cpu_features() -> str:
    """The LLVM feature string that Numba compiles for."""
    forced = config.CPU_FEATURES
    return str(codegen.get_host_cpu_features() if forced is None else forced)


def machine_key() -> str:
    """The triple, processor and features that code is generated for."""
    return repr(cpu_target.target_context.codegen().magic_tuple())


@cache
def context() -> Any:
    """Numba's code generator, without reference counts or exceptions."""
    cpu_target.target_context.refresh()
    model = callconv.create_error_model("numpy", cpu_target.target_context)
    return cpu_target.target_context.subtarget(enable_nrt=False, error_model=model, enable_boundscheck=False)


class _Library(codegen.JITCodeLibrary):
    """LLVM code to be linked into other libraries. With an `entry`, also machine code that exports it."""

    entry: str | None = None

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        if self.entry:
            for value in (*self._final_module.functions, *self._final_module.global_variables):
                if not value.is_declaration and value.name != self.entry:
                    value.linkage = "internal"
            super()._optimize_final_module()

    def _finalize_final_module(self) -> None:
        if self.entry:
            super()._finalize_final_module()
        self._finalized = True


def new_library(name: str, *, is_entry: bool = False) -> Any:
    library = _Library(cpu_target.target_context.codegen(), name)
    if is_entry:
        library.entry = name
        library.enable_object_caching()
    return library


@cache
def _read(function: Callable[..., Any]) -> Any:
    code = compiler.run_frontend(function)
    if any(isinstance(block.terminator, ir.Raise) for block in code.blocks.values()):
        raise errors.TypingError(f"{function.__name__} must not raise: no thread could report it")
    return code


def lower(function: Callable[..., Any], kinds: tuple[Any, ...]) -> tuple[Any, Any, Callable[..., Any]]:
    """(the result's type, the library, `call(builder, args)`) for `function` on these types."""
    target, code, library = context(), _read(function), new_library(function.__name__)
    with ConfigStack().enter(compiler.Flags()), target.push_code_library(library):
        typemap, result, calls, _ = type_inference_stage(target.typing_context, target, code, kinds, None)
        described = funcdesc.PythonFunctionDescriptor.from_specialized_function(
            code, typemap, result, calls, mangler=target.mangler, inline=True, noalias=False, abi_tags=()
        )
        lowering.Lower(target, library, described, code, metadata={}).lower()

    def call(builder: Any, args: Any) -> Any:
        return target.call_internal_no_propagate(builder, described, result(*kinds), args)[1]

    return result, library, call


def callable_type(key: object, result_for: Callable[..., Any], record: Any = None) -> Any:
    """The type of a function, or of a method of `record`, that `lower_builtin(key, ...)` implements."""

    def generic(template: Any, args: Any, keywords: Any) -> Any:
        kinds = tuple(map(types.unliteral, args))
        result = result_for(kinds if record is None else (record, *kinds))
        return None if keywords else templates.signature(result, *kinds, recvr=record)

    template = type("Call", (templates.AbstractTemplate,), {"key": key, "generic": generic})
    return types.Function(template) if record is None else types.BoundFunction(template, record)


def resolve_methods(find: Callable[[Any, str], Any]) -> None:
    """Have `find(record type, name)` type those attributes of named tuples that are not fields."""
    members = {"key": types.BaseNamedTuple, "generic_resolve": staticmethod(find)}
    templates.infer_getattr(type("Methods", (templates.AttributeTemplate,), members))


def dump_library(library: Any) -> bytes:
    return pickle.dumps(library.serialize_using_object_code())


def load_library(payload: bytes) -> Any:
    return cpu_target.target_context.codegen().unserialize_library(pickle.loads(payload))


def numba_thread_limit() -> int | None:
    """What `numba.set_num_threads` lowered this thread's count to. It does not start Numba's threads."""
    if parallel._is_initialized and 0 < (limit := parallel._get_num_threads()) < config.NUMBA_NUM_THREADS:
        return int(limit)
    return None
