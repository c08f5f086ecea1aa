"""The block for dense rows on the CPU."""
