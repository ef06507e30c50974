"""Sums and softmax among the rows that share a segment, and their gradients. An edge is an entry of `segments`."""
