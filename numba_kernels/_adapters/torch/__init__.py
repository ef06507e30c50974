"""The losses as PyTorch operators. Saved programs name those, so their schemas must not change."""
