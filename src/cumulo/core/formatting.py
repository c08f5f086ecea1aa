"""Formatting counts and lists for messages and reports."""

from collections.abc import Sequence


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(names: Sequence[object], max_count: int = 20) -> str:
    """The first `max_count` names, and the number of omitted ones."""
    shown = ", ".join(map(str, names[:max_count]))
    return shown if len(names) <= max_count else f"{shown} and {len(names) - max_count:,} more"
