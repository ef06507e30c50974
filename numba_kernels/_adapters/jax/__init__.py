"""The losses as JAX functions."""
