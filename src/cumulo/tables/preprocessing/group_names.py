"""Recognising different spellings of one group's name."""

import re
import unicodedata
from collections.abc import Iterator, Mapping

_PUNCTUATION = r"""[\s_.,;:!?*'"\u2019]"""
# Accents, invisible characters, punctuation and hyphens. Signs stay, as in A+ and A-, and so does
# punctuation between digits, as in 1.5 and 15.
_IGNORED = re.compile(
    r"[\u0300-\u036f\u00ad\u200b-\u200f\ufeff]"
    rf"|(?<!\d){_PUNCTUATION}|{_PUNCTUATION}(?!\d)|(?<=[^\W\d])-(?=[^\W\d])"
)
# Also ignored in a rare name.
_SYMBOLS = re.compile(r"[-()\[\]/\\#`|~]")
# Genotypes such as AA, Aa and aa differ only in case.
_GENOTYPE = re.compile(r"(?:([a-z])\1)+")
# A name counts as a typing error of another, one letter apart, only within these limits.
_MAX_TYPO_ROWS, _MIN_ROW_RATIO, _MIN_TYPO_LENGTH = 2, 5, 5


def fold_name(name: str) -> str:
    """The name without case, accents, spacing and punctuation."""
    return _IGNORED.sub("", unicodedata.normalize("NFKD", name).casefold()) or name


def find_similar_names(counts: Mapping[str, int]) -> Iterator[tuple[str, str]]:
    """Pairs of names that probably denote one group, the commoner first. `counts` are their row counts."""
    by_folded: dict[str, str] = {}
    by_deletion: dict[str, str] = {}
    for name in sorted(counts, key=counts.__getitem__, reverse=True):
        folded, deletions = fold_name(name), _list_deletions(name)
        other = by_folded.setdefault(folded, name)
        if other != name and not (_GENOTYPE.fullmatch(folded) and counts[name] > _MAX_TYPO_ROWS):
            yield other, name
        elif counts[name] <= _MAX_TYPO_ROWS:
            keys = [*deletions, _SYMBOLS.sub("", folded)]
            candidates = dict.fromkeys(by_deletion[key] for key in keys if key in by_deletion)
            yield from (
                (other, name) for other in candidates if counts[other] >= _MIN_ROW_RATIO * counts[name]
            )
        elif len(name) >= _MIN_TYPO_LENGTH:
            by_deletion |= {key: name for key in (*deletions, folded) if key not in by_deletion}


def _list_deletions(name: str) -> list[str]:
    """The name, and the name less any one letter that doesn't start a word.

    A short word keeps its capitals, since it may be a code or a Roman numeral.
    """
    indices = (
        index
        for word in re.finditer(r"[^\W\d_]+", name[:100])
        for index in range(word.start() + 1, word.end())
        if name[index].islower() or len(word[0]) >= _MIN_TYPO_LENGTH
    )
    return [name, *(name[:index] + name[index + 1 :] for index in indices)]
