"""The sequence losses' errors, in the names and the layout of the PyTorch function that was called."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from torch import Tensor

_OURS = ("logits", "labels", "input_lengths", "label_lengths")


@dataclass(frozen=True)
class Wording:
    #: The function's names for our four arrays.
    names: tuple[str, str, str, str]
    #: The axes of the first, as its caller sees them. The operator gets it with the batch first.
    layout: tuple[str, ...]
    batch_axis: int = 0

    def __call__(self, message: str, scores: Tensor, targets: Tensor, *rest: Any) -> str:
        # Targets of one axis are concatenated.
        by_sample = [(self.names[1], targets)] if targets.ndim == 2 else []
        for name, tensor in (*by_sample, *zip(self.names[2:], rest, strict=False)):
            if scores.ndim == len(self.layout) and tensor.ndim and len(tensor) != len(scores):
                shape = tuple(scores.movedim(0, self.batch_axis).shape)
                hint = f": pass {self.names[0]}.transpose(0, 1)" if len(tensor) == scores.shape[1] else ""
                return (
                    f"{self.names[0]} must have the layout ({', '.join(self.layout)}), so its shape {shape} "
                    f"means a batch of {len(scores)}, but {name} is for a batch of {len(tensor)}{hint}"
                )
        return re.sub(rf"\b({'|'.join(_OURS)})\b", lambda word: self.names[_OURS.index(word[0])], message)
