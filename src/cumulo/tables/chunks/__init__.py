"""The chunks of a table: raw batches from a source, their parsed cells, and where those are kept."""
