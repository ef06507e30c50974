"""Saying what a formula cannot do."""

from __future__ import annotations

from typing import NoReturn


def refusal(what: str, advice: str) -> TypeError:
    return TypeError(f"fuse does not offer {what}: {advice}")


def refuse(what: str, advice: str) -> NoReturn:
    """Code that a formula calls uses its tape's `refuse`, which the formula cannot catch for good."""
    raise refusal(what, advice)
