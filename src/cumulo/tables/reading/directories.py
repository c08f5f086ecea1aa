"""Finding the Parquet files of a directory, such as Spark, Dask and Hive write."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from cumulo.core.errors import InputError
from cumulo.core.formatting import format_count, format_list

_SUFFIXES = (".parquet", ".parq", ".pq")
_WRITER_FILE = re.compile(r"_(SUCCESS|metadata|common_metadata|(started|committed)_\d+)|.*\.crc|\.DS_Store")
# These formats keep deleted and superseded rows in their files, and list the live ones in a log.
_TRANSACTION_LOGS = {
    "_delta_log": "a Delta Lake table",
    "metadata/*.metadata.json": "an Iceberg table",
    ".hoodie": "a Hudi table",
    "_spark_metadata": "the output of a Spark stream",
}


def find_parquet_files(directory: Path) -> tuple[list[Path], tuple[str, ...]]:
    """Return the files in natural order, and a note on any others. Links are followed."""
    for parent in directory.resolve().parents:  # `directory` may be one partition of a table
        _reject_transaction_log(parent, ("_delta_log", ".hoodie"))
    if directory.resolve().name == "data":
        _reject_transaction_log(directory.resolve().parent, ("metadata/*.metadata.json",))
    files: list[Path] = []
    skipped, visited = [], set()

    def raise_error(error: OSError) -> None:
        raise InputError(f"Can't read {error.filename}: {error.strerror}.") from error

    for root, subdirectories, names in os.walk(directory, onerror=raise_error, followlinks=True):
        if (real_path := os.path.realpath(root)) in visited:
            raise InputError(f"{directory.name} reaches {real_path} twice, through a link. Remove the link.")
        visited.add(real_path)
        _reject_transaction_log(Path(root), tuple(_TRANSACTION_LOGS))
        skipped += [Path(root, name) for name in subdirectories if _is_private(name)]
        subdirectories[:] = [name for name in subdirectories if not _is_private(name)]
        for path in (Path(root, name) for name in names if not _WRITER_FILE.fullmatch(name)):
            (files if not _is_private(path.name) and _is_parquet(path) else skipped).append(path)
    if not files:
        raise InputError(f"{directory.name} is a directory with no Parquet files. Give the name of a file.")
    skipped_names = format_list(sorted(repr(str(path.relative_to(directory))) for path in skipped), 5)
    note = (
        f"Read {format_count(len(files), 'Parquet file')}. Skipped as hidden or not Parquet: {skipped_names}."
    )
    return sorted(files, key=_compute_natural_sort_key), (note,) * bool(skipped)


def parse_partition_keys(path: Path, directory: Path) -> dict[str, str | None]:
    """The columns that directory names such as year=2024 define."""
    pairs = (name.split("=", 1) for name in path.relative_to(directory).parts[:-1] if "=" in name)
    return {key: None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}


def _reject_transaction_log(directory: Path, patterns: tuple[str, ...]) -> None:
    for pattern in patterns:
        if any(directory.glob(pattern)):
            raise InputError(
                f"{directory} is {_TRANSACTION_LOGS[pattern]}, whose files may hold deleted rows. Export its "
                "current rows to Parquet, or read it into a frame with its own library and use cluster_table."
            )


def _is_private(name: str) -> bool:
    return name.startswith(("_", ".")) and "=" not in name


def _is_parquet(path: Path) -> bool:
    if path.suffix.lower() in _SUFFIXES or not path.is_file():
        return path.suffix.lower() in _SUFFIXES
    with path.open("rb") as stream:
        return stream.read(4) == b"PAR1"


def _compute_natural_sort_key(path: Path) -> list[str | int]:
    return [int(run) if index % 2 else run for index, run in enumerate(re.split("([0-9]+)", str(path)))]
