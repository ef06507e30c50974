"""PyTorch's and torchaudio's losses on this package's kernels, with their signatures.

Ordinary calls need only the import changed. The manual's migration page lists every difference.
"""

from __future__ import annotations

from collections.abc import Sequence

from ._adapters.joiner import NO_ACTIVATION
from ._adapters.loss import reduced
from ._core.arguments import check_reduction
from ._extras import needs_extra
from ._ops.joiner.plan import check_activation

with needs_extra("torch"):
    import torch
    from torch import Tensor

    from ._adapters.torch import cross_entropy as torch_cross_entropy
    from ._adapters.torch import ctc as torch_ctc
    from ._adapters.torch.fx import one_fx_node
    from ._adapters.torch.joiner import joiner_losses
    from ._adapters.torch.rnnt import rnnt_losses
    from ._adapters.torch.spans import TokenSpan, merged
    from ._adapters.torch.tensors import check_cpu_tensors

__all__ = [
    "CTCLoss",
    "CrossEntropyLoss",
    "RNNTLoss",
    "TokenSpan",
    "cross_entropy",
    "ctc_loss",
    "forced_align",
    "merge_tokens",
    "rnnt_joiner_loss",
    "rnnt_loss",
]


@one_fx_node
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Compute ``torch.nn.functional.cross_entropy``, with its signature, layouts, means and dtypes.

    The forward pass reads the logits and allocates nothing of their size. The backward pass reads them
    again and writes the gradient. PyTorch's own operations compute higher derivatives.

    PyTorch's own function gets the calls that the kernels do not serve, such as those with tensors on
    another device or of a subclass, or with a `target` or `weight` that requires a gradient.
    """
    if size_average is not None or reduce is not None:
        reduction = torch.nn._reduction.legacy_get_string(size_average, reduce)
    arguments = (input, target, weight, ignore_index, reduction, label_smoothing)
    if torch_cross_entropy.serves(*arguments):
        return torch_cross_entropy.evaluate(*arguments)
    return torch.nn.functional.cross_entropy(
        input, target, weight, ignore_index=ignore_index, reduction=reduction, label_smoothing=label_smoothing
    )


class CrossEntropyLoss(torch.nn.CrossEntropyLoss):
    """`cross_entropy` as a module, with the signature of ``torch.nn.CrossEntropyLoss``."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )


@one_fx_node
def rnnt_loss(
    logits: Tensor,
    targets: Tensor,
    logit_lengths: Tensor,
    target_lengths: Tensor,
    blank: int = -1,
    clamp: float = -1,
    reduction: str = "mean",
    fused_log_softmax: bool = True,
    fastemit_lambda: float = 0.0,
) -> Tensor:
    """Compute the RNN-T loss of CPU tensors, with the signature of ``torchaudio.functional.rnnt_loss``.

    See `numba_kernels.rnnt_loss_and_grad` for shapes and rules. Here, as in torchaudio, `blank`
    defaults to the last class and a `clamp` of 0 or less is off. The loss is float32, or float64
    for float64 logits. It has first derivatives only, and computes none unless one is needed.
    """
    check_cpu_tensors(
        logits=logits, targets=targets, logit_lengths=logit_lengths, target_lengths=target_lengths
    )
    check_reduction(reduction)
    options = (blank, float(clamp), fused_log_softmax, float(fastemit_lambda))
    return reduced(rnnt_losses(logits, targets, logit_lengths, target_lengths, *options), reduction)


@one_fx_node
def rnnt_joiner_loss(
    encoder: Tensor,
    predictor: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    input_lengths: Tensor,
    label_lengths: Tensor,
    *,
    activation: str | None = "tanh",
    blank: int = 0,
    reduction: str = "mean",
    fastemit_lambda: float = 0.0,
) -> Tensor:
    """Compute `numba_kernels.rnnt_joiner_loss` of CPU tensors, with first derivatives for the first four.

    `weight` and `bias` are those of a ``torch.nn.Linear``. Unlike in `rnnt_loss`, `blank` defaults to 0,
    so a torchaudio model needs ``activation="relu", blank=-1``.
    The backward pass keeps a copy of the inputs and 16 bytes a cell. The products run on NumPy's BLAS.
    """
    check_cpu_tensors(encoder=encoder, predictor=predictor, weight=weight)
    check_cpu_tensors(labels=labels, input_lengths=input_lengths, label_lengths=label_lengths)
    if bias is not None:
        check_cpu_tensors(bias=bias)
    check_activation(activation)
    check_reduction(reduction)
    tensors = (encoder, predictor, weight, bias, labels, input_lengths, label_lengths)
    options = (activation or NO_ACTIVATION, blank, float(fastemit_lambda))
    return reduced(joiner_losses(*tensors, *options), reduction)


class RNNTLoss(torch.nn.Module):
    """`rnnt_loss` as a module, with the signature of ``torchaudio.transforms.RNNTLoss``."""

    def __init__(
        self,
        blank: int = -1,
        clamp: float = -1.0,
        reduction: str = "mean",
        fused_log_softmax: bool = True,
        fastemit_lambda: float = 0.0,
    ) -> None:
        super().__init__()
        self.blank = blank
        self.clamp = clamp
        self.reduction = reduction
        self.fused_log_softmax = fused_log_softmax
        self.fastemit_lambda = fastemit_lambda

    def forward(
        self, logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor
    ) -> Tensor:
        options = (self.blank, self.clamp, self.reduction, self.fused_log_softmax, self.fastemit_lambda)
        return rnnt_loss(logits, targets, logit_lengths, target_lengths, *options)


@one_fx_node
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Compute ``torch.nn.functional.ctc_loss``, with its signature, layouts, mean and `zero_infinity`.

    The gradient is the true one for `log_probs`, and 0 for a sample with no path. Behind a
    ``log_softmax`` it equals PyTorch's. The loss is float32, or float64 for float64 input, and has first
    derivatives only. PyTorch's own function gets subclasses, and `log_probs` that are on another device.
    """
    arguments = (log_probs, targets, input_lengths, target_lengths, blank, reduction, zero_infinity)
    if torch_ctc.is_pytorchs(log_probs, targets, input_lengths, target_lengths):
        return torch.nn.functional.ctc_loss(*arguments)
    return torch_ctc.loss(*arguments)


class CTCLoss(torch.nn.CTCLoss):
    """`ctc_loss` as a module, with the signature of ``torch.nn.CTCLoss``."""

    def forward(
        self,
        log_probs: Tensor,
        targets: Tensor,
        input_lengths: Tensor | Sequence[int],
        target_lengths: Tensor | Sequence[int],
    ) -> Tensor:
        options = (self.blank, self.reduction, self.zero_infinity)
        return ctc_loss(log_probs, targets, input_lengths, target_lengths, *options)


@one_fx_node
def forced_align(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | None = None,
    target_lengths: Tensor | None = None,
    blank: int = 0,
) -> tuple[Tensor, Tensor]:
    """Align CPU tensors as ``torchaudio.functional.forced_align`` does, at any batch size and length.

    Returns each frame's class and its log-probability, both of shape (B, T). Frames beyond a sample's
    length get `blank` and 0. A sample with no alignment raises ``RuntimeError``.
    """
    return torch_ctc.align(log_probs, targets, input_lengths, target_lengths, blank)


def merge_tokens(tokens: Tensor, scores: Tensor, blank: int = 0) -> list[TokenSpan]:
    """Merge runs of a token and drop the blanks, as ``torchaudio.functional.merge_tokens`` does.

    `tokens` and `scores` are one sample of `forced_align`'s results, of shape (T,). Each `TokenSpan` has a
    `token`, its first frame `start`, the frame `end` after its last, and its mean `score`. `blank` is the
    class itself: a negative one raises ``ValueError``, as the number of classes is not known here.
    """
    return merged(tokens, scores, blank)
