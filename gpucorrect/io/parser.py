"""The names and numbers of a text table, a block of lines at a time."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import NDArray

from gpucorrect.errors import InputError
from gpucorrect.io.numbers import EITHER_READING, OTHER_MARK, decimal_mark, parse_number
from gpucorrect.io.text import Line, TextTable, clean, is_missing
from gpucorrect.resources import require_memory

VALUES_AT_ONCE = 4 << 20
LIKE_A_NUMBER = re.compile(r"\W*\d.*|[-+]?inf(inity)?", re.IGNORECASE)


class TableParser:
    """pandas reads plain numbers. Lines that it refuses are read again field by field, to name what is wrong."""

    def __init__(self, table: TextTable, decimal: str | None) -> None:
        self._table, self._decimal = table, decimal
        text_columns, self.number_columns = _kinds_of_column(table)
        self.texts: dict[int, list[str]] = {column: [] for column in text_columns}
        """By column, beginning with that of the names."""
        self._unnamed = sorted(set(range(len(table.header))).difference(text_columns, self.number_columns))
        self._name_then_numbers = text_columns == [0] and not self._unnamed

    def blocks(self) -> Iterator[Any]:
        held = 0
        while lines := list(islice(self._table.lines, VALUES_AT_ONCE // len(self._table.header) + 1)):
            column = "\n".join(map(self._take_apart, lines))
            if self._decimal is None and ("." in column or "," in column):
                self._decimal = self._find_decimal(lines)
            values = _plain_numbers(column, self._decimal or ".")
            if values is None or len(values) != len(lines) * len(self.number_columns):
                values = np.array([self._numbers_of(line) for line in lines])
            with np.errstate(over="ignore"):  # the method reports infinite values
                block = _sparse(values.astype(np.float32).reshape(len(lines), -1))
            held += 8 * block.nnz
            require_memory(2 * held, f"Reading {self._table.path}", "Convert it to .h5ad or .zarr, which are streamed.")
            yield block

    def _take_apart(self, line: Line) -> str:
        """Note the line's text, and return its numbers one below the other: pandas is slow with many columns."""
        separator = self._table.separator
        name, _, numbers = line[1].rstrip().partition(separator)
        name = name[1:-1] if len(name) > 1 and name[0] == name[-1] == '"' else name
        plain = '"' not in name and '"' not in numbers and numbers.count(separator) + 1 == len(self.number_columns)
        if self._name_then_numbers and plain:
            self.texts[0].append(clean(name))
            return numbers.replace(separator, "\n")
        fields = self._table.fields(line)
        for column in self._unnamed:
            if fields[column]:
                raise InputError(
                    f"{self._table.path}, line {line[0]}: {fields[column]!r} is in a column without a name."
                )
        for column, texts in self.texts.items():
            texts.append(fields[column])
        return "\n".join([fields[column] for column in self.number_columns])

    def _number_fields(self, line: Line) -> list[str]:
        fields = self._table.fields(line)
        return [fields[column] for column in self.number_columns]

    def _find_decimal(self, lines: list[Line]) -> str | None:
        if mark := decimal_mark(field for line in lines for field in self._number_fields(line)):
            return mark
        for line in lines:
            for field in filter(EITHER_READING.fullmatch, self._number_fields(line)):
                if self._table.separator == "," and "." in field:
                    return "."
                raise InputError(
                    f"{self._table.path}, line {line[0]}: in {field!r} the mark may be a decimal mark or stand between "
                    "thousands. Pass --decimal . or --decimal , to name the decimal mark."
                )
        return None

    def _numbers_of(self, line: Line) -> list[float | None]:
        fields = self._number_fields(line)
        known = {field: parse_number(field, self._decimal or ".") for field in set(fields)}
        if None in (numbers := [known[field] for field in fields]):
            wrong = numbers.index(None)
            name = self._table.header[self.number_columns[wrong]]
            raise InputError(f"{self._table.path}, line {line[0]}, column {name!r}: {fields[wrong]!r} is not a number.")
        return numbers


def _plain_numbers(column: str, decimal: str) -> NDArray[Any] | None:
    if OTHER_MARK[decimal] in column:
        return None
    layout: dict[str, Any] = {"sep": "\x1f", "header": None, "quoting": csv.QUOTE_NONE, "skip_blank_lines": False}
    try:
        values = pd.read_csv(io.StringIO(column), decimal=decimal, dtype=float, na_filter=False, **layout).to_numpy()
    except ValueError:
        return None
    return values.ravel() if np.isfinite(values).all() else None


def _sparse(values: NDArray[np.float32]) -> Any:
    """Several times faster than SciPy's conversion, which goes through coordinates."""
    places = np.flatnonzero(values != 0)
    starts = np.searchsorted(places, np.arange(len(values) + 1) * values.shape[1])
    return sp.csr_matrix((values.ravel()[places], places % values.shape[1], starts), values.shape)


def _kinds_of_column(table: TextTable) -> tuple[list[int], list[int]]:
    """The columns of text, with that of the names first, and those of numbers. Empty ones are in neither."""
    if not table.sample:
        table.fields(next(table.lines))  # no row is whole, and this says so
    cells = list(zip(*table.sample, strict=False))
    first, *rest = (column for column, name in enumerate(table.header) if name or any(cells[column]))
    used = [first, *(column for column in rest if table.header[column])]
    texts = [column for column in used if _are_text(cells[column])]
    distinct = [column for column in texts if len(set(cells[column])) == len(cells[column])]
    row_numbers = not table.header[first] and all(map(str.isdigit, cells[first]))
    repeated_labels = first in texts and 2 * len(set(cells[first])) <= len(cells[first])
    moved = distinct and (row_numbers or repeated_labels or are_values(cells[first]))
    names = distinct[0] if moved else first
    texts = [names, *(column for column in used if column != names and (column in texts or not table.header[column]))]
    if not (numbers := sorted(set(used).difference(texts))):
        raise InputError(f"{table.path} has no columns of numbers. A table of annotations goes with --metadata.")
    return texts, numbers


def _are_text(fields: Sequence[str]) -> bool:
    """Not numbers that are missing, or have a unit. A few gene names begin with a digit."""
    present = [field for field in fields if not is_missing(field)]
    return not any(map(_is_number, fields)) and 2 * sum(not LIKE_A_NUMBER.fullmatch(f) for f in present) > len(present)


def _is_number(field: str) -> bool:
    return parse_number(field, ".") is not None or parse_number(field, ",") is not None


def are_values(fields: Sequence[str]) -> bool:
    """Distinct whole numbers may be names: row numbers, or Entrez identifiers."""
    numeric = all(map(_is_number, fields))
    return numeric and (len(set(fields)) < len(fields) or not all(map(str.isdigit, fields)))
