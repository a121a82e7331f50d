"""The names and numbers of a text table, a block of lines at a time."""

from collections.abc import Sequence
from itertools import groupby, islice
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from gpucorrect.errors import InputError
from gpucorrect.io.annotations import is_named_as_annotation
from gpucorrect.io.numbers import EITHER_READING, are_values, decimal_mark, is_number, parse_number
from gpucorrect.io.text import MISSING, Line, TextTable, clean
from gpucorrect.resources import require_memory

VALUES_AT_ONCE = 4 << 20


def parse(table: TextTable, decimal: str | None) -> tuple[sp.csr_matrix, list[str], pd.DataFrame]:
    """The numbers, their columns' names, and the other columns as text, the first of which names the rows."""
    names, numeric = _kinds_of_column(table)
    blocks, texts = [], []
    while lines := list(islice(table.lines, VALUES_AT_ONCE // len(numeric) + 1)):
        decimal = decimal or _find_decimal(table, lines, numeric)
        values, text = _plain(table, lines, numeric, decimal) or _field_by_field(table, lines, numeric, decimal)
        places = np.flatnonzero(values != 0)  # several times faster than SciPy's way, through coordinates
        starts = np.searchsorted(places, np.arange(len(values) + 1) * values.shape[1])
        blocks.append(sp.csr_matrix((values.ravel()[places], places % values.shape[1], starts), values.shape))
        texts.append(text)
        held = 16 * sum(block.nnz for block in blocks)
        require_memory(held, f"Reading {table.path}", "Convert it to .h5ad or .zarr, which are streamed.")
    rest, header = (
        pd.DataFrame(np.vstack(texts), columns=np.flatnonzero(~numeric), dtype=object),
        np.array(table.header, object),
    )
    for column in rest.columns[rest.columns > names]:
        if not header[column] and (stray := rest[column][rest[column] != ""]).any():
            raise InputError(f"{table.path}: {stray.iloc[0]!r} is in a column without a name.")
    kept = [names, *(column for column in rest if header[column] and column != names)]
    return sp.vstack(blocks, format="csr"), list(header[numeric]), rest[kept].set_axis(header[kept], axis=1)


def _plain(table: TextTable, lines: list[Line], numeric: Any, decimal: str | None) -> tuple[Any, Any] | None:
    """NumPy's reader knows only the decimal point, so a decimal comma changes places with it."""
    swap = (lambda text: text.translate(str.maketrans(",.", ".,"))) if decimal == "," else str
    runs = [("", np.float32 if number else object, (len(list(run)),)) for number, run in groupby(numeric)]
    layout: Any = {
        "delimiter": swap(table.separator).strip(" ") or None,
        "quotechar": '"',
        "comments": None,
        "ndmin": 1,
    }
    try:
        rows = np.loadtxt([swap(text.rstrip(f"{table.separator}\n")) for _, text in lines], runs, **layout)
    except ValueError:
        return None
    values, text = (np.hstack([rows[n] for n in rows.dtype.names or () if rows[n].dtype == kind]) for kind in "fO")
    usable = np.isfinite(values).all() and not any('"' in field for field in text.flat)
    return (values, np.frompyfunc(lambda field: clean(swap(field)), 1, 1)(text)) if usable else None


def _field_by_field(table: TextTable, lines: list[Line], numeric: Any, decimal: str | None) -> tuple[Any, Any]:
    """For marks between thousands, and to name what is wrong."""
    fields = np.array([table.fields(line) for line in lines], object)
    codes, distinct = pd.factorize(fields[:, numeric].ravel())
    with np.errstate(over="ignore"):  # the method reports infinite values
        values = np.array([parse_number(field, decimal or ".") for field in distinct], np.float32)[codes]
    for row, place in np.argwhere(np.isnan(values := values.reshape(len(lines), -1)))[:1]:
        column = np.flatnonzero(numeric)[place]
        where = f"{table.path}, line {lines[row][0]}, column {table.header[column]!r}"
        raise InputError(f"{where}: {fields[row, column]!r} is not a number.")
    return values, fields[:, ~numeric]


def _find_decimal(table: TextTable, lines: list[Line], numeric: Any) -> str | None:
    unclear = None
    for line in lines:
        rest = line[1].partition(table.separator)[2] if not numeric[0] else line[1]
        if "." in rest or ("," in rest and (table.separator != "," or '"' in rest)):
            fields = pd.unique(np.array(table.fields(line), object)[numeric])
            if mark := decimal_mark(fields):
                return mark
            unclear = unclear or next(((line[0], field) for field in filter(EITHER_READING.fullmatch, fields)), None)
    if unclear and not (table.separator == "," and "." in unclear[1]):
        raise InputError(
            f"{table.path}, line {unclear[0]}: in {unclear[1]!r} the mark may be a decimal mark or stand between "
            "thousands. Pass --decimal . or --decimal , to name the decimal mark."
        )
    return unclear and "."


def _kinds_of_column(table: TextTable) -> tuple[int, Any]:
    """The column of names, and a mask of those that hold expression."""
    if not table.sample:
        table.fields(next(table.lines))  # no row is whole, and this says so
    header, cells = table.header, list(zip(*table.sample, strict=False))
    first, *rest = (column for column, name in enumerate(header) if name or any(cells[column]))
    texts = [column for column in [first, *rest] if (header[column] or column == first) and _are_text(cells[column])]
    distinct = [column for column in texts if len(set(cells[column])) == len(cells[column])]
    row_numbers = not header[first] and all(map(str.isdigit, cells[first]))
    repeated_labels = first in texts and 2 * len(set(cells[first])) <= len(cells[first])
    names = distinct[0] if distinct and (row_numbers or repeated_labels or are_values(cells[first])) else first
    numeric = np.array(header, object).astype(bool)
    numeric[[names, *texts]] = False
    if not numeric.any():
        raise InputError(f"{table.path} has no columns of numbers. A table of annotations goes with --metadata.")
    expression = numeric & [not is_named_as_annotation(name) for name in header]
    return names, expression if expression.any() else numeric


def _are_text(fields: Sequence[str]) -> bool:
    """Not numbers that are missing, or have a unit. A few gene names begin with a digit."""
    if any(map(is_number, fields)):
        return False
    present = pd.Series([field for field in fields if not MISSING.fullmatch(field)], dtype=object)
    return bool(present.str.fullmatch(r"\W*\d.*|[-+]?inf(inity)?", case=False).mean() < 0.5)
