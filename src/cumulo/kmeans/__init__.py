"""Initialization, Lloyd's iteration, the search and the fit."""
