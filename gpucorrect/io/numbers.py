"""Numbers with a decimal point or comma, and with or without marks between thousands."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from gpucorrect.io.text import MISSING
from gpucorrect.progress import logger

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


def is_number(field: str) -> bool:
    return any(number.fullmatch(field.replace("\u2212", "-")) for number in NUMBER.values())


def are_values(fields: Sequence[str]) -> bool:
    """Distinct whole numbers may be names: row numbers, or Entrez identifiers."""
    return all(map(is_number, fields)) and (len(set(fields)) < len(fields) or not all(map(str.isdigit, fields)))


def typed_columns(texts: pd.DataFrame, decimal: str | None, separator: str) -> pd.DataFrame:
    """A column whose numbers could be read in two ways follows the others. If they do not tell, it stays text."""
    values = {name: [field for field in texts[name].unique() if not MISSING.fullmatch(field)] for name in texts}
    marks = {name: decimal_mark(some) for name, some in values.items() if all(map(is_number, some))}
    shown = set(marks.values()) - {None}
    usual = shown.pop() if len(shown) == 1 else "." if separator == "," else None
    unsure = [name for name, mark in marks.items() if not mark and any(map(EITHER_READING.fullmatch, values[name]))]
    if unsure and not (decimal or usual):
        logger.warning(
            "Numbers like %r stay text, as the mark may be of either kind. Pass --decimal.", values[unsure[0]][0]
        )
    typed = {name: _typed(texts[name], values[name], decimal or marks.get(name) or usual) for name in texts}
    return pd.DataFrame(typed, texts.index)


def _typed(fields: pd.Series, values: list[str], mark: str | None) -> pd.Series:
    """Numbers only where no label is lost by it: 01 and 1 stay apart."""
    if values and all(value.upper() in ("TRUE", "FALSE") for value in values):
        return fields.map({value: value.upper() == "TRUE" for value in values}).astype("boolean")
    unclear = r"0\d|\d{16}" + ("" if mark else r"|.*[.,]")
    if values and all(is_number(value) and not re.match(unclear, value) for value in values):
        numbers = {value: parse_number(value, mark or ".") for value in values}
        if len(set(numbers.values()) - {None}) == len(values):
            real = fields.map(numbers).astype(float)
            return real.astype(np.int64) if (real % 1 == 0).all() and real.abs().max() < 2**53 else real
    return fields.where(fields.isin(values)).astype(pd.CategoricalDtype(sorted(values)))
