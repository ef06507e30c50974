"""From a class for each frame to the spans of the tokens."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor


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


def merged(tokens: Tensor, scores: Tensor, blank: int) -> list[TokenSpan]:
    if tokens.ndim != 1 or tokens.shape != scores.shape:
        raise ValueError(
            "tokens and scores must both have shape (T,), as one sample of forced_align's results has, "
            f"got {tuple(tokens.shape)} and {tuple(scores.shape)}"
        )
    runs, run_of, lengths = tokens.cpu().unique_consecutive(return_inverse=True, return_counts=True)
    sums = torch.zeros_like(runs, dtype=torch.float64).index_add_(0, run_of, scores.detach().cpu().double())
    ends = lengths.cumsum(0)
    columns = runs, ends - lengths, ends, (sums / lengths).to(torch.result_type(scores, 1.0))
    spans = map(TokenSpan, *(column.tolist() for column in columns))
    # As in torchaudio, -1 at either end is padding.
    return [
        span
        for span in spans
        if span.token != blank and (span.token != -1 or 0 < span.start < span.end < len(tokens))
    ]
