"""Fuzzy k-means."""
