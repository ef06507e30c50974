"""A transducer training loop in PyTorch. Only the import of the loss differs from torchaudio's."""

import torch

from numba_kernels.torch import RNNTLoss  # was: from torchaudio.transforms import RNNTLoss

BATCH, FRAMES, LABELS, CLASSES, WIDTH = 4, 40, 10, 29, 64
BLANK = CLASSES - 1

torch.manual_seed(0)
audio = torch.randn(BATCH, FRAMES, 80)
targets = torch.randint(BLANK, (BATCH, LABELS), dtype=torch.int32)
frames = torch.tensor([40, 35, 30, 25], dtype=torch.int32)
lengths = torch.tensor([10, 8, 9, 4], dtype=torch.int32)
history = torch.nn.functional.pad(targets, (1, 0), value=BLANK)

encoder, predictor = torch.nn.Linear(80, WIDTH), torch.nn.Embedding(CLASSES, WIDTH)
joiner = torch.nn.Sequential(torch.nn.Tanh(), torch.nn.Linear(WIDTH, CLASSES))
optimiser = torch.optim.Adam(torch.nn.ModuleList([encoder, predictor, joiner]).parameters(), lr=0.01)
criterion = RNNTLoss()

for step in range(61):
    logits = joiner(encoder(audio)[:, :, None] + predictor(history)[:, None])
    loss = criterion(logits, targets, frames, lengths)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    if step % 20 == 0:
        print(f"step {step:2}: loss {loss.item():.2f}")
