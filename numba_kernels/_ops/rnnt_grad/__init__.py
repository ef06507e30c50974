"""`rnnt_grad`, which scales a saved RNN-T gradient."""
