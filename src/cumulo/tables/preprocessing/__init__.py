"""Column selection, scaling and encoding."""
