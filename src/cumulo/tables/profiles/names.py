"""The names that a user gives the clusters."""

from collections.abc import Iterable, Sequence

from cumulo.core.errors import InputError
from cumulo.core.formatting import format_count


def parse_cluster_names(names: str | Iterable[str]) -> tuple[str, ...]:
    """Names from a list, or from a string in which commas separate them."""
    parsed = tuple(str(name).strip() for name in (names.split(",") if isinstance(names, str) else names))
    if not parsed or not all(parsed) or len(set(parsed)) < len(parsed):
        raise InputError(
            "--cluster-names must be distinct, and none may be empty. Give one for each cluster."
        )
    return parsed


def check_name_count(names: Sequence[str] | None, k: int) -> None:
    if names is not None and len(names) != k:
        raise InputError(
            f"--cluster-names has {format_count(len(names), 'name')}, but the result has "
            f"{format_count(k, 'cluster')}. Give one name for each, or set k with -k."
        )


def format_cluster_titles(k: int, names: Sequence[str] | None) -> list[str]:
    """Each cluster's number from 1, followed by its name if it has one."""
    return [f"{index + 1} {names[index]}" if names else str(index + 1) for index in range(k)]
