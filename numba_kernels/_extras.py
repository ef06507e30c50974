"""Importing an optional framework."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a missing module into an error that names the extra which installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"numba_kernels.{extra} needs {error.name}, which the '{extra}' extra installs: "
            f'run pip install ".[{extra}]" in a clone of numba_kernels',
            name=error.name,
        ) from error
