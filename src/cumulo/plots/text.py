"""User text in plots: never parsed as mathtext, and drawn in a font that has its glyphs."""

import unicodedata
import warnings
from contextlib import suppress
from functools import cache
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.text import Text

MISSING_GLYPH = "\N{WHITE SQUARE}"
_EAST_ASIAN_SCRIPTS = {
    "CJK",
    "HIRAGANA",
    "KATAKANA",
    "HANGUL",
    "IDEOGRAPHIC",
    "FULLWIDTH",
    "HALFWIDTH",
    "BOPOMOFO",
}


def format_literal_text(value: object, max_length: int = 50) -> tuple[str, dict[str, Any]]:
    """`value` as one line of text, and the Matplotlib text properties that draw it literally."""
    text = "".join(
        " " if unicodedata.category(character) in ("Cc", "Cs") else character for character in str(value)
    )
    if len(text) > max_length:  # keep the end, which often holds the unit or the only difference
        tail = max_length // 3
        text = f"{text[: max_length - tail - 1]}\N{HORIZONTAL ELLIPSIS}{text[-tail:]}"

    families = list(matplotlib.rcParams["font.family"])
    for character in dict.fromkeys(text):
        if character.isascii() or any(_has_glyph(family, character) for family in families):
            continue
        if family := _find_font_family(character):
            families.append(family)
        elif unicodedata.category(character) == "Cf":  # joiners and direction marks have no glyph
            text = text.replace(character, "")
        else:
            _warn_missing_font(_suggest_font(character))
            text = text.replace(character, MISSING_GLYPH)
    return text, {"parse_math": False, "usetex": False, "fontfamily": families}


def set_literal_text(artist: Text, value: object, max_length: int = 50) -> None:
    text, properties = format_literal_text(value, max_length)
    artist.set(text=text, **properties)


def _has_glyph(family: str, character: str) -> bool:
    return ord(character) in _get_code_points(family)


@cache
def _get_code_points(family: str) -> frozenset[int]:
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties(family=[family])))
    return frozenset(font.get_charmap())


@cache
def _find_font_family(character: str) -> str | None:
    return next((family for family in _list_font_families() if _has_glyph(family, character)), None)


@cache
def _list_font_families() -> list[str]:
    """Font families of normal style and weight, sans-serif ones first."""
    manager = font_manager.fontManager
    # Matplotlib caches its font list, so fonts that were installed later must be added.
    for path in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
        with suppress(OSError, RuntimeError, NotImplementedError):  # such as a bitmap font of emoji
            manager.addfont(path)
    names = {font.name for font in manager.ttflist if font.style == "normal" and font.weight == 400}
    # "Last Resort" has a placeholder glyph for every code point.
    usable = [name for name in names if not name.replace(" ", "").lstrip(".").startswith("LastResort")]
    return sorted(usable, key=lambda name: ("Sans" not in name, "Mono" in name, " SC" not in name, name))


def _suggest_font(character: str) -> str:
    script = unicodedata.name(character, "?").replace("-", " ").split()[0]
    if script in _EAST_ASIAN_SCRIPTS:
        return "Noto Sans CJK (on Debian or Ubuntu: apt install fonts-noto-cjk)"
    family = (
        f"Noto Sans {script.title()}" if unicodedata.category(character)[0] in "LM" else "Noto Sans Symbols"
    )
    return f"{family} (on Debian or Ubuntu: apt install fonts-noto-core)"


@cache
def _warn_missing_font(font: str) -> None:
    warnings.warn(
        f"No installed font has some characters, so plots show {MISSING_GLYPH}. Install {font}.", stacklevel=1
    )
