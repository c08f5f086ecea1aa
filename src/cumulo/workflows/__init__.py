"""One module for each command: from a source to a result with `report()` and `plot()`."""
