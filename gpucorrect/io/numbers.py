"""Numbers with a decimal point or comma, and with or without marks between thousands."""

import re
from collections.abc import Iterable

OTHER_MARK = {".": ",", ",": "."}
SPACES = r"[ '\u2019\u00a0\u202f\u2009]"
EITHER_READING = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")
"""1,234 is about one, or over a thousand."""
MARKED = re.compile(rf"[-+\u2212]?(?:\d|{SPACES})*[.,](?:[\d.,]*)(?:[eE][-+]?\d+)?")
NUMBER = {
    mark: re.compile(
        rf"[-+]?(?:(?:[1-9]\d{{0,2}}(?:(?:[{other}]|{SPACES})\d{{3}})+|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    )
    for mark, other in OTHER_MARK.items()
}


def decimal_mark(fields: Iterable[str]) -> str | None:
    """The decimal mark, from the first number that can be read in only one way."""
    for field in fields:
        if MARKED.fullmatch(field) and not EITHER_READING.fullmatch(field):
            last = max(OTHER_MARK, key=field.rfind)
            return last if field.count(last) == 1 else OTHER_MARK[last]
    return None


def parse_number(field: str, mark: str) -> float | None:
    text = field.replace("\u2212", "-")
    if not NUMBER[mark].fullmatch(text):
        return None
    return float(re.sub(rf"[{OTHER_MARK[mark]}]|{SPACES}", "", text).replace(mark, "."))
