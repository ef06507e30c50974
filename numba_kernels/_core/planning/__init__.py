"""Compiled planning: from shapes and strides to a destination, a strategy and its tasks."""
