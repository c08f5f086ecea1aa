"""Reading files and data frames as tables."""

from cumulo.tables.reading.reader import read_table

__all__ = ["read_table"]
