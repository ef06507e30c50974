"""The on-disk cache of compiled kernels.

Numba's own cache watches only the file that defines a function, shares an unlocked index between
processes and raises on a damaged or unwritable entry. Here each specialisation is one checksummed
file, replaced atomically, in a folder named after a digest of every compiled source.
"""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np

from . import internals

_PACKAGE = Path(__file__).parent.parent
_CHECKSUM_BYTES = hashlib.sha256().digest_size
# Numba settings that change the code it generates.
_SETTINGS = ("OPT", "BOUNDSCHECK", "DEBUGINFO_DEFAULT", "LOOP_VECTORIZE", "SLP_VECTORIZE")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


def _source_digest() -> str | None:
    """None where the sources are not files, as in a zip archive: nothing is cached then."""
    layers = ("_runtime", "_simd", "_kernels")
    files = sorted(file for layer in layers for file in (_PACKAGE / layer).glob("[!.]*.py"))
    return _digest(b"\0".join(file.read_bytes() for file in files)) if files else None


# Taken at import, so that it describes the code this process runs even if the files change later.
_SOURCES = _source_digest()


def _candidate_roots() -> Iterator[Path]:
    this_install = Path("numba_kernels", _digest(os.fsencode(_PACKAGE)))
    if chosen := numba.config.CACHE_DIR:
        yield chosen / this_install
    yield _PACKAGE / "__pycache__" / "kernels"
    user_cache = os.environ.get("LOCALAPPDATA" if os.name == "nt" else "XDG_CACHE_HOME")
    user_cache = user_cache or os.path.expanduser("~/.cache")
    if os.path.isabs(user_cache):
        yield user_cache / this_install


@cache
def folder() -> Path | None:
    """The first writable cache folder, created on demand. Entries for older sources are removed."""
    if _SOURCES is None:
        return None
    for root in _candidate_roots():
        current = root / _SOURCES
        try:
            if not current.is_dir():
                for outdated in root.glob("*"):
                    if outdated != current:
                        shutil.rmtree(outdated, ignore_errors=True)
                current.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=current).close()
        except OSError:
            continue
        return current.absolute()
    return None


class KernelCache:
    """Loads and saves the specialisations of one function. Any failure only costs a compile."""

    def __init__(self, name: str, context: Any) -> None:
        self._name = name
        self._context = context

    @property
    def cache_path(self) -> str:
        return str(folder())

    def _file_name(self, signature: Any) -> str:
        versions = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
        settings = [getattr(numba.config, setting, None) for setting in _SETTINGS]
        key = repr((str(signature), internals.machine_key(self._context), versions, settings))
        return f"{self._name}-{_digest(key.encode())}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        if _SOURCES is None:
            return None
        name = self._file_name(signature)
        # Read-only folders count too: an image may ship a cache that its builder warmed up.
        for root in itertools.islice(_candidate_roots(), 1 if numba.config.CACHE_DIR else None):
            try:
                entry = (root / _SOURCES / name).read_bytes()
            except OSError:
                continue
            checksum, payload = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
            if hashlib.sha256(payload).digest() == checksum:
                return internals.load_compiled(context, payload)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if (home := folder()) is None or (payload := internals.dump_compiled(result)) is None:
            return
        draft = home / f"draft-{os.urandom(8).hex()}"
        try:
            draft.write_bytes(hashlib.sha256(payload).digest() + payload)
            draft.replace(home / self._file_name(signature))
        except OSError:
            with contextlib.suppress(OSError):
                draft.unlink()
