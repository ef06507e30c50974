"""The on-disk cache of compiled kernels.

Numba's own cache watches only the file that defines a function, shares an unlocked index between
processes and raises on a damaged or unwritable entry. Here each specialisation is one checksummed
file, replaced atomically, and named by a digest of its modules and of all that they import.
"""

from __future__ import annotations

import hashlib
import itertools
import os
import pickle
import re
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

import llvmlite
import numba
import numpy as np

from . import internals

_PACKAGE = Path(__file__).parent.parent
_CHECKSUM_BYTES = hashlib.sha256().digest_size
# Numba's settings that change the code which it lends to a kernel, such as that of `min`.
_NUMBA_OPTIONS = ("OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "DEBUGINFO_DEFAULT", "BOUNDSCHECK")
_UNUSED_SECONDS = 30 * 24 * 3600
# Formulas can be made without end, so every so many saves the least recently used entries go too.
_MOST_FILES = 4096
_SAVES_BETWEEN_PRUNINGS = 256
_saves = itertools.count()
# Compiling needs these, but they have no say in the code.
_BYSTANDERS = {__name__, f"{__package__}.waiting"}
_OUR_FILE = re.compile(r"nk_\w+_[0-9a-f]{24}|draft-[0-9a-f]{16}")
_IMPORT = re.compile(r"^ *(?:from (\S+) import (\([^)]*\)|.*)|import ([\w.]+))", re.MULTILINE)

# Read at import, so that they describe the code this process runs even if the files change later.
# Where they are not files, as in a zip archive, nothing is cached.
SOURCES = {
    ".".join(file.relative_to(_PACKAGE.parent).parts)[:-3]: file.read_text("utf-8")
    for file in _PACKAGE.glob("_*/**/[!.]*.py")
}


def _file_of(module: str) -> str:
    return module if module in SOURCES else f"{module}.__init__"


@cache
def _imported_by(file: str) -> set[str]:
    found: set[str] = set()
    for source, names, whole in _IMPORT.findall(SOURCES[file]):
        module = resolve_name(source or whole, file.rpartition(".")[0])
        # A name is a module itself, or comes from the one that is named.
        members = [f"{module}.{name}" for name in re.findall(r"\w+", names)]
        found |= {member if _file_of(member) in SOURCES else module for member in members} or {module}
    return (set(map(_file_of, found)) & SOURCES.keys()) - _BYSTANDERS


def sources_of(modules: Iterable[str]) -> set[str]:
    """These modules of the package, and all of it that they import, directly or not."""
    files: set[str] = set()
    pending = list(map(_file_of, modules))
    while pending:
        file = pending.pop()
        if file not in files:
            files.add(file)
            pending += _imported_by(file)
    return files


def _candidates() -> Iterator[Path]:
    if chosen := numba.config.CACHE_DIR:
        yield Path(chosen, "numba_kernels").absolute()
    # Not inside the package, where it would outlast `pip uninstall` as an empty package.
    yield _PACKAGE.with_name(".numba_kernels-cache")
    variable = "LOCALAPPDATA" if os.name == "nt" else "XDG_CACHE_HOME"
    user_cache = os.environ.get(variable) or os.path.expanduser("~/.cache")
    if os.path.isabs(user_cache):
        yield Path(user_cache, "numba_kernels")


@contextmanager
def _draft(home: Path, contents: bytes) -> Iterator[Path]:
    """A new file, removed unless it is renamed. `tempfile` would retry a refusal for hours on Windows."""
    draft = home / f"draft-{os.urandom(8).hex()}"
    try:
        draft.write_bytes(contents)
        yield draft
    finally:
        draft.unlink(missing_ok=True)


@cache
def folder() -> Path | None:
    """The first writable cache folder, created on demand."""
    if not SOURCES:
        return None
    for home in _candidates():
        with suppress(OSError):
            home.mkdir(parents=True, exist_ok=True)
            with _draft(home, b""):
                return home
    return None


def _prune(home: Path) -> None:
    """Only our own files go: `NUMBA_CACHE_DIR` may hold a checkout that has the folder's name."""
    used = {}
    for file in home.iterdir():
        with suppress(OSError):
            if _OUR_FILE.fullmatch(file.name):
                used[file] = file.stat().st_mtime
    for rank, file in enumerate(sorted(used, key=used.__getitem__, reverse=True)):
        if rank >= _MOST_FILES or used[file] < time.time() - _UNUSED_SECONDS:
            with suppress(OSError):
                file.unlink()


def _read(file: Path) -> tuple[bytes, bytes] | None:
    """None if it is missing or damaged. Reading counts as a use."""
    with suppress(Exception):
        stored = file.read_bytes()
        checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if hashlib.sha256(payload).digest() == checksum:
            with suppress(OSError):
                os.utime(file)
            object_code, bitcode = pickle.loads(payload)
            return object_code, bitcode
    return None


class Entry:
    """The place of one specialisation. Any failure only costs a compile."""

    def __init__(self, label: str, modules: set[str], signature: object) -> None:
        self._is_watched = all(_file_of(module) in SOURCES for module in modules)
        sources = sorted(sources_of(modules)) if self._is_watched else []
        versions = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
        options = [getattr(numba.config, option, None) for option in _NUMBA_OPTIONS]
        circumstances = repr((signature, internals.machine(), versions, options))
        key = circumstances + "".join(SOURCES[file] for file in sources)
        self.name = f"nk_{label}_{hashlib.sha256(key.encode()).hexdigest()[:24]}"

    def load(self) -> tuple[bytes, bytes] | None:
        """(the object code, the LLVM code)"""
        if not self._is_watched:
            return None
        # Read-only folders count too: an image may ship a cache that its builder warmed up.
        for home in _candidates():
            if contents := _read(home / self.name):
                return contents
            if numba.config.CACHE_DIR and home == folder():
                break
        return None

    def save(self, contents: tuple[bytes, bytes]) -> None:
        if self._is_watched and (home := folder()):
            payload = pickle.dumps(contents)
            with suppress(OSError):
                with _draft(home, hashlib.sha256(payload).digest() + payload) as draft:
                    draft.replace(home / self.name)
                if next(_saves) % _SAVES_BETWEEN_PRUNINGS == 0:
                    _prune(home)
