"""The RNN-T operators."""

from ..rnnt import RNNT
from .loss import TorchLoss
from .wording import Wording

rnnt_losses = TorchLoss(
    RNNT,
    "Tensor logits, Tensor targets, Tensor logit_lengths, Tensor target_lengths, "
    "SymInt blank, float clamp, bool fused_log_softmax, float fastemit_lambda",
    reword=Wording(("logits", "targets", "logit_lengths", "target_lengths"), ("B", "T", "U", "D")),
)
