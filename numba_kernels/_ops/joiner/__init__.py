"""The joiner fused with the RNN-T loss."""
