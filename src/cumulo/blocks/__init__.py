"""Implementations of `Block`: dense, sparse, with missing values, and on a GPU."""
