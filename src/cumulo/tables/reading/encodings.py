"""The character encoding of a text file."""

import codecs
import re

from cumulo.core.errors import InputError
from cumulo.tables.chunks.source import InputFile

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252", "cp1250", "cp1251", "gb18030", "cp932", "cp949")
# A few words fit Windows-1250 or CP949 as well as these more common encodings.
_PRIOR_WEIGHTS = {"Windows-1252": 3, "GB18030": 3}
_WESTERN_BASE_CONFIDENCE = 0.002  # symbols such as the ³ of m³ score nothing in Windows-1252
_WORD = re.compile(rb"(?:[\x80-\xff][0-9]|[\x40-\xff])+")  # includes the trail bytes of multibyte encodings
_BLOCK_BYTES = 2**16


def _detect_encoding(file: InputFile) -> str:
    # Only non-ASCII bytes distinguish the encodings, and a long file may start without any.
    with file.open() as stream:
        blocks = iter(lambda: stream.read(_BLOCK_BYTES), b"")
        sample = next((block for block in blocks if not block.isascii()), b"") + stream.read(_BLOCK_BYTES)
    if not sample:
        return "utf-8"
    import chardet

    # The detector models prose, so the digits and the repeated cells of a table would mislead it.
    if b"\0" not in sample:  # UTF-16 and binary data have no such words
        lines = b" ".join(line for line in sample.splitlines() if not line.isascii())
        sample = b" ".join(dict.fromkeys(_WORD.findall(lines)))
    guesses = chardet.detect_all(
        sample, ignore_threshold=True, max_bytes=len(sample), include_encodings=_ENCODINGS
    )
    if guesses[0]["encoding"] is None:
        raise build_not_text_error(file.name)
    scores = {str(guess["encoding"]): guess["confidence"] for guess in guesses}
    scores["Windows-1252"] = scores.get("Windows-1252", 0) + _WESTERN_BASE_CONFIDENCE
    return max(scores, key=lambda encoding: scores[encoding] * _PRIOR_WEIGHTS.get(encoding, 1))


def resolve_encoding(file: InputFile, requested: str | None) -> str:
    name = requested or _detect_encoding(file)
    try:
        "".encode(name)
        return codecs.lookup(name).name
    except (LookupError, ValueError):
        raise InputError(f"--encoding must be a name such as utf-8 or cp1256, got {name!r}.") from None


def build_not_text_error(name: str) -> InputError:
    return InputError(
        f"{name} is not a table in a format that Cumulo reads: CSV, aligned text, Excel, Parquet, .npy, "
        "ARFF, SPSS, Stata or JSON Lines. If it is text, name its encoding with --encoding."
    )
