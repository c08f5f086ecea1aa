"""Implementations of `Rows` for files and Dask, and the memory budget."""
