"""Rows on a GPU. Importing anything here needs the `gpu` extra."""
