"""Ops that reduce along an axis and then write each element: a formula, run by one of three strategies."""
