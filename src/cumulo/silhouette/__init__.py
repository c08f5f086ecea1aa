"""Silhouette coefficients."""
