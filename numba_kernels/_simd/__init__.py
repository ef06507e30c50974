"""The explicit vector layer that kernels are written in. Import from its modules."""
