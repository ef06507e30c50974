"""The sequence losses' errors, in the names and the layout of the PyTorch function that was called."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ..._core.samples import SAMPLE_NAMES

_OUR_NAMES = ("logits", *SAMPLE_NAMES)


@dataclass(frozen=True)
class Wording:
    #: The function's names for our four arrays.
    names: tuple[str, str, str, str]
    #: The axes of the first, as its caller sees them. The operator gets it with the batch first.
    layout: tuple[str, ...]
    batch_axis: int = 0

    def __call__(self, message: str, scores: Tensor, targets: Tensor, *rest: Any) -> str:
        _, targets_name, *length_names = self.names
        by_sample = list(zip(length_names, rest, strict=False))
        if targets.ndim == 2:  # those of one axis are concatenated
            by_sample.insert(0, (targets_name, targets))
        if scores.ndim == len(self.layout):
            for name, tensor in by_sample:
                if tensor.ndim and len(tensor) != len(scores):
                    return self._wrong_batch(scores, name, len(tensor))
        theirs = dict(zip(_OUR_NAMES, self.names, strict=True))
        return re.sub(rf"\b({'|'.join(theirs)})\b", lambda word: theirs[word[0]], message)

    def _wrong_batch(self, scores: Tensor, name: str, batch: int) -> str:
        scores_name = self.names[0]
        shape = tuple(scores.movedim(0, self.batch_axis).shape)
        hint = f": pass {scores_name}.transpose(0, 1)" if batch == scores.shape[1] else ""
        return (
            f"{scores_name} must have the layout ({', '.join(self.layout)}), so its shape {shape} "
            f"means a batch of {len(scores)}, but {name} is for a batch of {batch}{hint}"
        )
