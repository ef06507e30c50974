"""The RNN-T operators. Saved programs name them, so their schemas must not change."""

from ..rnnt import RNNT
from .loss import TorchLoss

rnnt_losses = TorchLoss(
    RNNT,
    "Tensor logits, Tensor targets, Tensor logit_lengths, Tensor target_lengths, "
    "SymInt blank, float clamp, bool fused_log_softmax, float fastemit_lambda",
)
