"""Sums and softmax over segments, and their gradients. An edge is an entry of `segments`."""
