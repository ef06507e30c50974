"""Write docs/api.md from the docstrings. It reads the sources, so no framework has to be installed."""

import ast
import re
from pathlib import Path

PAGE = Path(__file__).with_name("api.md")
PACKAGE = PAGE.parent.parent / "numba_kernels"
CORE = ("copysign", "index_select_strided", "softmax", "rnnt_grad")
FAMILIES = sorted(file.parent.name for file in PACKAGE.glob("_ops/*/api.py"))
SECTIONS = {
    **{name: [PACKAGE / "_ops" / name / "api.py"] for name in (*CORE, *FAMILIES)},
    "fuse": [PACKAGE / "_fuse" / "function.py"],
    "Threads and memory": [PACKAGE / "_runtime" / "threads.py", PACKAGE / "_runtime" / "memory.py"],
}
INTRODUCTION = """\
<!-- Written by docs/build_api.py from the docstrings. -->
# API reference

The examples assume `import numpy as np` and `import numba_kernels as nk`. [Guarantees](guarantees.md)
has the rules for inputs, `out=` and errors that every function shares. Also public:

- `nk.copysign_ufunc`, a real `numpy.ufunc` (`.outer`, `.at`, pickling) with same-type loops for bool, the
  integers, float16, float32 and float64. It is compiled on first use.
- `nk.reference`, a plain float64 NumPy twin of every op, with the same names and arguments.
- `python -m numba_kernels info` and `python -m numba_kernels warmup [--dtypes float32 bfloat16 ...]`.
"""


def exports(file):
    assignments = (node for node in ast.parse(file.read_text("utf-8")).body if isinstance(node, ast.Assign))
    return next(
        ast.literal_eval(node.value) for node in assignments if ast.unparse(node.targets[0]) == "__all__"
    )


def markdown(docstring):
    """A NumPy-style docstring's sections, as lists and code blocks."""
    summary, *sections = re.split(r"^(\w+)\n-+\n", docstring.replace("``", "`"), flags=re.MULTILINE)
    parts = [summary.strip()]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title == "Examples":
            prose, _, code = body.partition(">>>")
            parts += [prose.strip(), f"```pycon\n>>>{code.rstrip()}\n```"]
            continue
        items = []
        for head, text in re.findall(r"^(\S.*)\n?((?:    .*\n?)*)", body, flags=re.MULTILINE):
            name, _, kind = head.partition(" : ")
            label = f"`{name}`" + (f" ({kind})" if kind else "")
            items.append(f"- {label}: {' '.join(text.split())}".rstrip(": "))
        parts += [f"**{title}**", "\n".join(items)]
    return "\n\n".join(filter(None, parts))


def entries(file, names):
    for node in ast.parse(file.read_text("utf-8")).body:
        if getattr(node, "name", None) in names:
            function = node.body[1] if isinstance(node, ast.ClassDef) else node
            for argument in ast.walk(function.args):
                argument.annotation = None
            signature = f"{node.name}({ast.unparse(function.args).removeprefix('self, ')})"
            yield f"### `{node.name}`\n\n```text\n{signature}\n```\n\n{markdown(ast.get_docstring(node))}\n"


def render():
    parts, public = [INTRODUCTION], exports(PACKAGE / "__init__.py")
    for title, files in SECTIONS.items():
        parts.append(f"## {title}\n")
        for file in files:
            parts += entries(file, public)
    for module in ("plain", "numpy", "scipy"):
        file = PACKAGE / f"{module}.py"
        about = ast.get_docstring(ast.parse(file.read_text("utf-8")))
        parts += [f"## `numba_kernels.{module}`\n\n{about}\n", *entries(file, exports(file))]
    for adapter in ("torch", "jax", "dask"):
        file = PACKAGE / f"{adapter}.py"
        about = ast.get_docstring(ast.parse(file.read_text("utf-8")))
        parts.append(f"## `numba_kernels.{adapter}`\n\nNeeds the `{adapter}` extra. {about}\n")
        parts += entries(file, exports(file))
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
