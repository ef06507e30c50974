"""Running code that could crash or hang in a process of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
TIME_OUT = 900  # generous, since the child may have everything to compile


def start_python(*arguments, cwd=ROOT, **environment):
    """An `environment` value of None unsets that variable."""
    merged = {**os.environ, "PYTHONPATH": str(cwd), **environment}
    merged = {name: str(value) for name, value in merged.items() if value is not None}
    command = [sys.executable, "-X", "faulthandler", *map(str, arguments)]
    return subprocess.Popen(
        command, cwd=cwd, env=merged, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )


def finish(child):
    """What the child printed. It must exit cleanly and in time."""
    with child:
        try:
            output, errors = child.communicate(timeout=TIME_OUT)
        finally:
            child.kill()
    assert child.returncode == 0, f"exit code {child.returncode}\n{output[-3000:]}\n{errors[-3000:]}"
    return output.strip()


def run_code(code, **options):
    return finish(start_python("-c", textwrap.dedent(code), **options))


def run_scenario(name, *arguments, **environment):
    """Call a function in `tests/support/scenarios.py`, which reports success by returning."""
    assert finish(start_python("-m", "tests.support.scenarios", name, *arguments, **environment)).endswith(
        "done"
    )
