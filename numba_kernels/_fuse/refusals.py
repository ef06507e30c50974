"""Saying what a formula cannot do."""

from __future__ import annotations

from typing import NoReturn


def refuse(what: str, advice: str) -> NoReturn:
    raise TypeError(f"fuse does not offer {what}: {advice}")


def refuse_function(name: str) -> NoReturn:
    refuse(name, "call it outside the fused function, and pass its result in")
