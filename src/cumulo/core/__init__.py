"""The rows interface, validation, errors and atomic writes."""
