"""`softmax`, `log_softmax`, their gradients and `logsumexp`."""
