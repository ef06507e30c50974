"""What makes a loss on NumPy arrays differentiable in PyTorch and JAX."""
