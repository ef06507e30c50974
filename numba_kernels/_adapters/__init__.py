"""A folder for each framework, and beside them the losses on NumPy arrays that PyTorch and JAX share."""
