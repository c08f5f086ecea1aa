"""Detection of personal data, which a report shows only on request, because reports are shared."""

import re
from collections.abc import Iterable

import polars as pl

MAX_LISTED_ROWS = 60  # a table of this size lists all its members

_EMAIL = r"[^\s@]+@[^\s@]+\.\w"
# At least 7 digits, in a layout that a range such as 10000-20000 does not have.
_PHONE = (
    r"(^|\s)[+(0](?:[ ()\-/]*\d){7}|\d{2,}[ .\-/]\d{2,}[ .\-/]\d{3,}|(\d\d[ .\-]){3}\d\d"
    r"|^[2-9]\d\d[ .\-]\d{3}[1-9]$|^\d{3,5} \d{4,8}$|\d{9}"
)
_PERSON = (
    "customer|client|contact|person|employee|patient|student|member|user|owner|manager|agent|rep|author"
    "|respondent|passenger|buyer|seller|driver|teacher|doctor|physician|nurse|representative|supervisor"
    "|advis[eo]r|assignee|cashier|technician|donor|guest|player|kunden?|cliente|vendedor|klant|klient|клиент|客户"
)
_PERSONAL_HEADING = re.compile(
    rf"(first|last|full|given|family|middle|sur|nick|.*({_PERSON}))?names?|.*({_PERSON})s?|.*(address|street)"
    r"|.*(ed|sold)by|assignedto|login"
    r"|nom|prénom|nombre|apellidos?|nome|nama|(vor|nach)name|naam|nazwisko|имя|фамилия|фио|.*姓名|氏名|이름"
)
# Under a heading such as "student" or "I trust my manager", answers and a few codes are not names.
_ANSWER = (
    r"(?i)\b(yes|no|true|false|(dis)?agree|neutral|(dis|un)?satisfied|(un)?likely|never|rarely|often|always"
    r"|poor|fair|good|excellent|low|medium|high|new|returning|first|second|third)\b"
)
_CODE, _MAX_CODES = r"^([a-z]+|\w)$", 3
# Two to four words, of which the first and the last are capitalized.
_FULL_NAME = r"^\p{Lu}[\p{L}'.\-]*,?( [\p{L}'.\-]+){0,2} \p{Lu}[\p{L}'.\-]*$"
_MIN_FULL_NAMES = 4


def has_contact_details(values: pl.Series) -> bool:
    """Whether any of these strings holds an e-mail address or a phone number."""
    return bool(values.str.contains(f"{_EMAIL}|{_PHONE}").any())


def is_personal(heading: str, values: Iterable[str], row_count: int) -> bool:
    """Whether a column with these distinct `values` may appear in a report only on request."""
    texts = pl.Series(list(values), dtype=pl.String)
    return has_contact_details(texts) or (row_count > MAX_LISTED_ROWS and _has_personal_names(heading, texts))


def _has_personal_names(heading: str, values: pl.Series) -> bool:
    if 2 * values.str.contains(_ANSWER).sum() >= len(values):
        return False
    if _PERSONAL_HEADING.fullmatch(re.sub(r"[\W_\d]", "", heading.lower())):
        return len(values) > _MAX_CODES or not values.str.contains(_CODE).all()
    full_names = values.filter(values.str.contains(_FULL_NAME))
    # Categories such as "Credit Card" and "Debit Card" share their last word more often than names do.
    last_word_count = full_names.str.extract(r"(\S+)$").n_unique()
    return len(full_names) >= 0.9 * len(values) and last_word_count >= _MIN_FULL_NAMES
