"""Writing a table with result columns appended."""
