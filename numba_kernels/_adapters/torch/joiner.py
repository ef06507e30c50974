"""The joiner's operators."""

from ..joiner import JOINER
from .loss import TorchLoss

joiner_losses = TorchLoss(
    JOINER,
    "Tensor encoder, Tensor predictor, Tensor weight, Tensor? bias, Tensor labels, Tensor input_lengths, "
    "Tensor label_lengths, str activation, SymInt blank, float fastemit_lambda",
)
