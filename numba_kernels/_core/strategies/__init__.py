"""Traced kernels for any stage: element by element, along rows, by tiles, and by panels."""
