"""Every use of a Numba interface that is not documented, so that an upgrade has one place to break.

Other modules take from Numba only its types, errors, events, settings and `numba.extending`, and never look
into a `context`. `tests/test_numba_internals.py` holds them to those imports.

Numba's own pipeline optimises each small function and makes machine code of it before inlining it
anyway. Here a function only gets types and LLVM code, and a whole kernel is optimised once.
"""

from __future__ import annotations

import copy
import inspect
import traceback
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from llvmlite import binding
from numba import types
from numba.core import callconv, cgutils, codegen, compiler, config, errors, funcdesc, imputils, ir, lowering
from numba.core import ir_utils as aliasing
from numba.core.caching import IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock
from numba.core.environment import _rebuild_env
from numba.core.registry import cpu_target
from numba.core.targetconfig import ConfigStack
from numba.core.typed_passes import type_inference_stage
from numba.core.typing import templates
from numba.extending import lower_builtin
from numba.np.ufunc import parallel

# ---- The process

compiler_lock = global_compiler_lock


def cpu_features() -> str:
    """The LLVM feature string that Numba compiles for."""
    forced = config.CPU_FEATURES
    return str(codegen.get_host_cpu_features() if forced is None else forced)


def machine() -> tuple[str, str, str]:
    """The triple, processor and features that code is generated for. Asking loads the C library's symbols."""
    return cpu_target.target_context.codegen().magic_tuple()


def numba_thread_limit() -> int | None:
    """What `numba.set_num_threads` lowered this thread's count to. It does not start Numba's threads."""
    if parallel._is_initialized and 0 < (limit := parallel._get_num_threads()) < config.NUMBA_NUM_THREADS:
        return int(limit)
    return None


# ---- Compiling a function


def refresh() -> None:
    """Learn the types and functions of modules that were imported since the last compile."""
    cpu_target.target_context.refresh()


@cache
def context() -> Any:
    """Numba's code generator, without reference counts or exceptions. It shares what `refresh` learns."""
    refresh()
    model = callconv.create_error_model("numpy", cpu_target.target_context)
    return cpu_target.target_context.subtarget(enable_nrt=False, error_model=model, enable_boundscheck=False)


@cache
def _typing() -> Any:
    """Numba's typing, with a memory. It would try every overload of `+` again for each one that it meets."""
    typing = copy.copy(context().typing_context)
    plain = typing.resolve_function_type
    remembered = cache(lambda function, args: plain(function, args, {}))
    typing.resolve_function_type = lambda function, args, keywords: (
        plain(function, args, keywords) if keywords else remembered(function, tuple(args))
    )
    return typing


class Library(codegen.JITCodeLibrary):
    """One module of LLVM code, and the libraries that it calls. It never becomes machine code itself."""

    def __init__(self, name: str, module: Any = None) -> None:
        super().__init__(cpu_target.target_context.codegen(), name)
        self.module = module
        self._finalized = True
        self.callees: dict[Any, None] = {}

    def create_ir_module(self, name: str) -> Any:
        return self._codegen._create_empty_module(name)

    def add_ir_module(self, module: Any) -> None:
        self.module = binding.parse_assembly(str(module))

    def add_linking_library(self, library: Any) -> None:
        self.callees |= dict.fromkeys([library, *getattr(library, "callees", ())])

    def _get_module_for_linking(self) -> Any:
        return self.module

    def linked(self) -> Any:
        """A module with this code and all that it calls."""
        whole = self.module.clone()
        # Ours go first, since the linker drops a function of Numba's that nothing calls yet.
        for library in sorted(self.callees, key=lambda library: not isinstance(library, Library)):
            whole.link_in(library._get_module_for_linking(), preserve=True)
        return whole


def _type_integers_plainly(code: Any) -> None:
    """Only those that go straight into a call or an index keep a literal type.

    Typing an integer by its value is slow, and would lock a variable that is given a global to that value.
    """
    lines = [line for block in code.blocks.values() for line in block.find_insts(ir.Assign)]
    uses = [line.value for line in lines if _operation(line.value) in ("call", "getitem")]
    by_value = {variable.name for use in uses for variable in use.list_vars() if variable.is_temp}
    for line in lines:
        if isinstance(line.value, ir.Global | ir.Const) and type(line.value.value) is int:
            line.value = ir.Const(line.value.value, line.loc, use_literal_type=line.target.name in by_value)


def _operation(value: Any) -> str | None:
    """Of what a line of Numba's IR assigns."""
    return value.op if isinstance(value, ir.Expr) else None


@cache
def _read(function: Callable[..., Any]) -> Any:
    code = compiler.run_frontend(function)
    if any(isinstance(block.terminator, ir.Raise) for block in code.blocks.values()):
        raise errors.TypingError(f"{function.__name__} must not raise: no thread could report it")
    _type_integers_plainly(code)
    return code


def lower(function: Callable[..., Any], kinds: tuple[Any, ...]) -> tuple[Any, Any, Callable[..., Any]]:
    """(the result's type, the library, `call(builder, args, on_fault)`) for `function` on these types.

    `on_fault(builder, code)` must leave the calling function, as `leave_with_fault` does.
    """
    target = context()
    code = _read(function)
    library = Library(function.__name__)
    with ConfigStack().enter(compiler.Flags()), target.push_code_library(library):
        fixed = dict(zip(code.arg_names, kinds, strict=True))
        typemap, result, calls, _ = type_inference_stage(_typing(), target, code, kinds, None, fixed)
        described = funcdesc.PythonFunctionDescriptor.from_specialized_function(
            code, typemap, result, calls, mangler=target.mangler, inline=True, noalias=False, abi_tags=()
        )
        lowering.Lower(target, library, described, code, metadata={}).lower()

    def call(builder: Any, args: Any, on_fault: Callable[[Any, Any], object]) -> Any:
        status, value = target.call_internal_no_propagate(builder, described, result(*kinds), args)
        with builder.if_then(builder.icmp_signed(">", status.code, status.code.type(0)), likely=False):
            on_fault(builder, status.code)
        return value

    return result, library, call


def leave_with_fault(builder: Any, code: Any) -> None:
    """Return a positive status from a function that `lower` is lowering."""
    builder.ret(builder.trunc(code, callconv.errcode_t))


def link(context: Any, library: Any) -> None:
    """Have the function that is being lowered link a library that it calls."""
    context.add_linking_libs([library])


# ---- LLVM code for values, in our functions and in a user's

#: The LLVM type of an address.
BYTE_POINTER = cgutils.voidptr_t
#: `(builder, value)`
is_not_null = cgutils.is_not_null
#: `(builder, a tuple or a struct)` gives a list.
unpack = cgutils.unpack_tuple
#: `(builder, values)`
struct_of = cgutils.make_anonymous_struct
#: `(builder, LLVM type)` and `(builder, first value)` give an address in the stack frame of the function.
stack_room = cgutils.alloca_once
stack_copy = cgutils.alloca_once_value
#: `(builder, name, value)` gives its address.
global_constant = cgutils.global_constant
#: `(module, prototype, name)`
declared_function = cgutils.get_or_insert_function
#: `(builder, address, size, byte)`
memset = cgutils.memset
#: `memcpy(builder, goal, source, count, itemsize)`
memcpy = cgutils.raw_memcpy


def llvm_type(kind: Any) -> Any:
    return context().get_value_type(kind)


def none() -> Any:
    return context().get_dummy_value()


def number(kind: Any, value: float) -> Any:
    return context().get_constant(kind, value)


def cast(builder: Any, value: Any, kind: Any, wanted: Any) -> Any:
    return context().cast(builder, value, kind, wanted)


def tuple_of(builder: Any, kind: Any, items: Sequence[Any]) -> Any:
    return context().make_tuple(builder, kind, items)


def tuple_type(item_kinds: Sequence[Any], python_class: type) -> Any:
    """The type of a `tuple`, or of a class of named tuples."""
    return types.BaseTuple.from_types(item_kinds, python_class)


# ---- Iterators

#: A subclass is made with `(its name, the type of its items)`.
IteratorType = types.SimpleIteratorType
#: The type of an iterator's field that its steps change, which is the address of a `stack_copy`.
CURSOR = types.EphemeralPointer(types.int64)


def lower_iterator(kind_class: type, step: Callable[[Any, Any, Any, Callable[..., None]], None]) -> None:
    """For an iterator that owns no memory.

    `step(builder, its type, the iterator, give)` calls `give(item, is_valid)` on each of its paths.
    """

    def next_item(context: Any, builder: Any, signature: Any, args: Any, result: Any) -> None:
        def give(item: Any, is_valid: Any) -> None:
            result.set_valid(is_valid)
            result.yield_(item)

        step(builder, signature.args[0], args[0], give)

    lower_builtin("iternext", kind_class)(imputils.iternext_impl(imputils.RefType.UNTRACKED)(next_item))


# ---- Typing calls


class SelfTyped:
    """An object that compiled code may name."""

    def numba_type(self) -> Any:
        """Asked once, when Numba first meets the object."""
        raise NotImplementedError

    @cached_property
    def _numba_type_(self) -> Any:
        return self.numba_type()


def function_of(kind: Any) -> Any:
    """The Python object that has this function type, and None for any other type."""
    return getattr(kind, "typing_key", None)


def _template(key: object, generic: Callable[..., Any], **members: Any) -> Any:
    members |= {"key": key, "generic": lambda self, args, keywords: generic(args, keywords)}
    return type("Call", (templates.AbstractTemplate,), members)


def callable_type(key: object, result_for: Callable[..., Any], record: Any = None) -> Any:
    """The type of a function, or of a method of `record`, that `lower_builtin(key, ...)` implements."""

    def generic(args: Any, keywords: Any) -> Any:
        kinds = tuple(map(types.unliteral, args))
        result = result_for(kinds if record is None else (record, *kinds))
        return None if keywords else templates.signature(result, *kinds, recvr=record)

    template = _template(key, generic)
    return types.Function(template) if record is None else types.BoundFunction(template, record)


def keyword_callable_type(key: object, resolve: Callable[..., tuple[Any, dict[str, Any], Any]]) -> Any:
    """`resolve(args, keywords)` gives (the result's type, each parameter's type, the defaults by name).

    `lower_builtin(key, ...)` then gets a value for each parameter, in that order.
    """

    def generic(args: Any, keywords: Any) -> Any:
        result, kinds, defaults = resolve(args, keywords)
        named = inspect.Parameter.POSITIONAL_OR_KEYWORD
        required = inspect.Parameter.empty
        order = [inspect.Parameter(name, named, default=defaults.get(name, required)) for name in kinds]
        return result(*kinds.values()).replace(pysig=inspect.Signature(order))

    return types.Function(_template(key, generic, prefer_literal=True))


def named_arguments(signature: Any, args: Sequence[Any]) -> dict[str, tuple[Any, Any]]:
    """(type, LLVM code) for each parameter, while a call of a `keyword_callable_type` is lowered."""
    return dict(zip(signature.pysig.parameters, zip(signature.args, args, strict=True), strict=True))


#: `type_global(function, its type)`, for a Python function that a user's code names.
type_global = templates.infer_global


def resolve_methods(find: Callable[[Any, str], Any]) -> None:
    """Have `find(record type, name)` type those attributes of named tuples that are not fields."""
    members = {"key": types.BaseNamedTuple, "generic_resolve": staticmethod(find)}
    templates.infer_getattr(type("Methods", (templates.AttributeTemplate,), members))


# ---- Dead code in a user's function


def _global_value(code: Any, variable: Any) -> Any:
    """What a variable is, if it is a global or a module's attribute."""
    made = aliasing.guard(aliasing.get_definition, code, variable)
    if _operation(made) == "getattr":
        owner = _global_value(code, made.value)
        return getattr(owner, made.attr, None) if inspect.ismodule(owner) else None
    return made.value if isinstance(made, ir.Global | ir.FreeVar) else None


def _is_ours(value: object) -> bool:
    package = str(getattr(value, "__module__", "")).partition(".")[0]
    return package == __name__.partition(".")[0]


def _calls_ours(code: Any, call: Any, kinds: Any) -> bool:
    callee = function_of((kinds or {}).get(call.func.name))
    if callee is None:
        callee = _global_value(code, call.func)
    return _is_ours(callee) or _is_ours(type(callee))


def _with_aliases(names: list[str], code: Any, aliases: Any) -> set[str]:
    """These variables, their aliases, and the items of those that are tuples."""
    pending = list(names)
    found: set[str] = set()
    while pending:
        name = pending.pop()
        if name in found:
            continue
        found.add(name)
        pending += aliases.get(name, ())
        for made in code._definitions.get(name, ()):
            if _operation(made) in ("build_tuple", "exhaust_iter"):
                pending += [variable.name for variable in made.list_vars()]
    return found


def _keep_writes(line: Any, _: Any, kinds: Any, code: Any, aliases: Any, escaping: Any) -> None:
    """Our results may be views of our arguments, so no write to either is dead code in a user's function.

    Numba's table of aliasing functions would not do: it sees neither keywords nor an unpacked tuple.
    """
    if not isinstance(escaping, set):  # while a `prange` is lowered, when no more code is removed
        return
    operation = _operation(line.value)
    if operation == "exhaust_iter" and line.value.value.name in escaping:
        escaping.add(line.target.name)
    elif operation == "call" and _calls_ours(code, line.value, kinds):
        arguments = [variable.name for variable in line.value.list_vars()]
        escaping |= _with_aliases([line.target.name, *arguments], code, aliases)


aliasing.alias_analysis_extensions[ir.Assign] = _keep_writes


# ---- Lowering a call in a user's function

#: Places in `NRT_api_functions`, the table of Numba's runtime.
NRT_ALLOCATE, NRT_ACQUIRE, NRT_RELEASE, NRT_GET_DATA = 0, 3, 4, 5


def runtime_table(context: Any, builder: Any) -> Any:
    return context.nrt.get_nrt_api(builder)


def constant(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """The code for a Python value, which is frozen as Numba freezes a global."""
    if isinstance(kind, types.Array):
        return context.make_constant_array(builder, kind, value)
    return context.get_constant_generic(builder, kind, value)


def store_element(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """The address of a number, which is laid on the stack as an array would hold it."""
    return stack_copy(builder, context.get_value_as_data(builder, kind, value))


def load_element(context: Any, builder: Any, kind: Any, address: Any) -> Any:
    typed_address = builder.bitcast(address, context.get_data_type(kind).as_pointer())
    return context.unpack_value(builder, kind, typed_address)


def array_parts(context: Any, builder: Any, kind: Any, value: Any) -> tuple[Any, Any, list[Any], list[Any]]:
    """(the owner, data, shape, strides)"""
    array = context.make_array(kind)(context, builder, value)
    shape = unpack(builder, array.shape, kind.ndim)
    strides = unpack(builder, array.strides, kind.ndim)
    return array.meminfo, array.data, shape, strides


def array_of(
    context: Any, builder: Any, kind: Any, owner: Any, data: Any, shape: Sequence[Any], strides: Sequence[Any]
) -> Any:
    """The inverse, from 64-bit words. It takes over one reference to the owner."""
    array = context.make_array(kind)(context, builder)
    context.populate_array(
        array,
        data=builder.inttoptr(data, array.data.type),
        shape=shape,
        strides=strides,
        itemsize=context.get_abi_sizeof(context.get_data_type(kind.dtype)),
        meminfo=builder.inttoptr(owner, array.meminfo.type),
    )
    return array._getvalue()


def raise_exception(context: Any, builder: Any, error: type[Exception], text: str) -> None:
    context.call_conv.return_user_exc(builder, error, (text,))


# Numba holds environments weakly.
_environments: dict[str, Any] = {}


def pickle_with_function(context: Any, builder: Any, label: str, value: object) -> None:
    """Have `value` pickled in the cache entry of the user's function, and of every function that links it.

    Numba stores each environment that a function's linked code names, so the value gets one to itself. The
    function's own would not do: that of a parallel loop's body is not stored.
    """
    name = f"_ZN08NumbaEnv13numba_kernels{label}"
    _environments[name] = _rebuild_env(type(value).__module__, [value], name)
    context.declare_env_global(builder.module, name)


def drop_gufunc_loops() -> None:
    """While a cache entry is unpickled and refused: remove the loops that `@guvectorize` stored with it.

    They are cached apart, hold the old code, and have a name that the next compile may not give them again,
    on which Numba crashes. Only the stack tells which entry is being loaded.
    """
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code is IndexDataCacheFile.load.__code__:
            index = Path(frame.f_locals["self"]._index_path)
            index.with_name(f"guf-{index.name}").unlink(missing_ok=True)
            return
