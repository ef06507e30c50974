"""From a class for each frame to the spans of the tokens."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ..._core.dtypes import converted
from .tensors import as_array, numpy_dtype


@dataclass
class TokenSpan:
    """A token, its first frame, the frame after its last, and its mean score. `len` counts its frames."""

    token: int
    start: int
    end: int
    score: float

    def __len__(self) -> int:
        return self.end - self.start


TokenSpan.__module__ = "numba_kernels.torch"  # which pickles then name


def _is_padding(span: TokenSpan, frames: int) -> bool:
    """As in torchaudio, that is -1 at either end."""
    return span.token == -1 and (span.start == 0 or span.end == frames)


def merged(tokens: Tensor, scores: Tensor, blank: int) -> list[TokenSpan]:
    if blank < 0:
        raise ValueError(
            f"blank must be the class itself, since tokens do not show how many classes there are, "
            f"got {blank}: pass classes - {-blank}"
        )
    if tokens.ndim != 1 or tokens.shape != scores.shape:
        raise ValueError(
            "tokens and scores must both have shape (T,), as one sample of forced_align's results has, "
            f"got {tuple(tokens.shape)} and {tuple(scores.shape)}"
        )
    runs, run_of, lengths = tokens.cpu().unique_consecutive(return_inverse=True, return_counts=True)
    sums = torch.zeros_like(runs, dtype=torch.float64).index_add_(0, run_of, scores.detach().cpu().double())
    # PyTorch would round to 16 bits by way of float32.
    means = converted(as_array(sums / lengths), numpy_dtype(torch.result_type(scores, 1.0)))
    ends = lengths.cumsum(0)
    starts = ends - lengths
    spans = map(TokenSpan, runs.tolist(), starts.tolist(), ends.tolist(), means.tolist())
    return [span for span in spans if span.token != blank and not _is_padding(span, len(tokens))]
