"""Reading, filtering, measuring and writing images."""
