"""The file names of fuzzy membership maps."""

import re
import warnings
from pathlib import Path

from cumulo.core.atomic_files import AnyPath
from cumulo.core.formatting import format_list

_NUMBER = re.compile(r"-\d+(?=\.\w+$)")


def build_membership_paths(path: AnyPath, k: int) -> list[Path]:
    """`maps.png` stands for `maps-1.png`, `maps-2.png` and so on."""
    path = Path(path)
    return [path.with_stem(f"{path.stem}-{number:0{len(str(k))}}") for number in range(1, k + 1)]


def warn_about_stale_maps(written: list[Path]) -> None:
    """Name the files that differ from `written`, all in one directory, only in the segment number."""
    names = {path.name for path in written}
    patterns = {_NUMBER.sub("/", name) for name in names}
    others = (entry.name for entry in written[0].parent.iterdir() if entry.name not in names)
    if stale := sorted(name for name in others if _NUMBER.sub("/", name) in patterns):
        message = f"Not part of this result, and left unchanged: {format_list(stale, 5)}. Delete stale maps."
        warnings.warn(message, stacklevel=3)
