"""From LLVM code to machine code in memory, with llvmlite alone."""

from __future__ import annotations

from functools import cache
from typing import Any

from llvmlite import binding

from . import internals

# Traced code is written as it should run, so these passes do for it, in a quarter of the usual time.
_TIDYING = (
    "always_inliner global_dead_code_eliminate sroa simplify_cfg instruction_combine simplify_cfg "
    "loop_rotate instruction_combine simplify_cfg"
).split()


def _target_machine() -> Any:
    triple, cpu, features = internals.machine()
    model = {}
    if triple.startswith("x86_64"):
        # Numba's large code model costs an instruction and a register for each constant that a loop reloads.
        # On Windows the small one gives COFF objects, whose loader cannot reach a distant C function.
        model = {"reloc": "pic", "codemodel": "small"} if "linux" in triple else {"reloc": "static"}
    return binding.Target.from_triple(triple).create_target_machine(cpu, features, opt=2, jit=True, **model)


@cache
def _tidying() -> Any:
    """llvmlite never frees a pass manager, and formulas can be made without end."""
    manager = binding.create_new_module_pass_manager()
    for name in _TIDYING:
        getattr(manager, f"add_{name}_pass")()
    return manager


def optimise(module: Any, entry: str, is_traced: bool) -> None:
    """Leave `entry` as the only symbol that another module could see, or have too."""
    for number, value in enumerate([*module.functions, *module.global_variables]):
        if not value.is_declaration and value.name != entry:
            value.linkage = "internal"
            value.name = f"{entry}.{number}"
    # Vectors are written by hand, and so is any unrolling.
    tuning = binding.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = False
    tuning.loop_unrolling = tuning.loop_interleaving = False
    passes = binding.create_pass_builder(_target_machine(), tuning)
    manager = _tidying() if is_traced else passes.getModulePassManager()
    manager.run(module, passes)
    module.verify()


def object_code(module: Any) -> bytes:
    # LLVM reserves no room for the addresses of C functions, so this leaves it the rest of a writable page.
    whole = module.clone()
    whole.link_in(binding.parse_assembly("@writable = global i64 1"))
    return _target_machine().emit_object(whole)


def assembly(module: Any) -> str:
    return _target_machine().emit_assembly(module)


def load(code: bytes, entry: str) -> tuple[int, Any]:
    """(the address of `entry`, what keeps it in memory)"""
    # This memory manager puts all sections side by side, as the small code model needs.
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _target_machine(), use_lmm=True)
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine.get_function_address(entry), engine
