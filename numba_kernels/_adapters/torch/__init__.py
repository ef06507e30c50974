"""The losses as PyTorch operators. Saved programs name those, so a schema may only gain defaults."""
