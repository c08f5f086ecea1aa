"""The envelope of a model file: JSON with a format name, a version and a checksum."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cumulo.core.atomic_files import AnyPath, write_atomically
from cumulo.core.errors import InputError
from cumulo.persistence.migrations import VERSION, migrate_content

FORMAT = "cumulo-model"
MAX_FILE_BYTES = 1 << 30

_HEADER_BYTES = 200  # `FORMAT` occurs within these


def write_model_file(content: dict[str, Any], path: AnyPath, inputs: Iterable[AnyPath] = ()) -> None:
    content = json.loads(json.dumps(content, default=lambda array: array.tolist(), allow_nan=False))
    document = {"format": FORMAT, "version": VERSION, "sha256": compute_checksum(content), **content}
    text = _format_json(document, "") + "\n"
    if len(text) > MAX_FILE_BYTES:
        raise InputError(
            f"Can't write {path}: a model file holds at most 1 GiB. Use fewer clusters or columns."
        )
    with write_atomically(path, inputs) as temporary_path:
        temporary_path.write_text(text, encoding="ascii")


def read_model_file(path: AnyPath) -> dict[str, Any]:
    """The content that `write_model_file` was given, migrated to the current format."""
    try:
        if Path(path).stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over 1 GiB, which no model file is. Check the name.")
        with open(path, "rb") as file:
            text = file.read(MAX_FILE_BYTES)
    except OSError as error:
        raise InputError(
            f"Can't read the model {path}: {error.strerror or error}. Check the name."
        ) from error
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        if FORMAT.encode() in text[:_HEADER_BYTES]:
            raise make_corruption_error(path, "it is truncated or isn't valid JSON") from error
        document = None

    if not isinstance(document, dict) or document.pop("format", None) != FORMAT:
        raise InputError(
            f"{path} isn't a Cumulo model, or is damaged. Give a file that --model or save wrote."
        )
    version = document.pop("version", None)
    if type(version) is not int or version < 1:
        raise make_corruption_error(path, "it has no valid version")
    if version > VERSION:
        raise InputError(
            f"{path} has model format {version}, and this Cumulo reads up to {VERSION}. "
            "Upgrade Cumulo, or fit the model again with this one."
        )
    if document.pop("sha256", None) != compute_checksum(document):
        raise make_corruption_error(path, "its checksum doesn't match, so it was changed after it was saved")
    with translate_field_errors(path):
        migrate_content(document, version)
    return document


def compute_checksum(content: dict[str, Any]) -> str:
    """A hash of the values and not of the bytes, so that line endings and indentation may change."""
    return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def make_corruption_error(path: AnyPath, cause: str) -> InputError:
    return InputError(f"The model {path} is damaged: {cause}. Restore it, or fit and save it again.")


@contextmanager
def translate_field_errors(path: AnyPath) -> Iterator[None]:
    """Report the exceptions that a field of the wrong type or shape raises as a damaged file."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = error.__cause__ or error
        detail = f"missing or unknown: {cause!s:.80}" if isinstance(cause, KeyError) else f"{cause!s:.120}"
        raise make_corruption_error(path, f"a field is invalid ({detail})") from error


def _format_json(value: Any, indent: str) -> str:
    """JSON with a line for each field and for each row of a matrix or record of a list."""
    inner = indent + "  "
    if isinstance(value, dict) and value:
        lines = [f"{inner}{json.dumps(name)}: {_format_json(field, inner)}" for name, field in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], list | dict):
        return (
            "[\n"
            + ",\n".join(
                inner + (json.dumps(row) if isinstance(row, dict) else _format_json(row, inner))
                for row in value
            )
            + f"\n{indent}]"
        )
    return json.dumps(value)
