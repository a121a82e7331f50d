"""An expression matrix from a text table, with names in its header and its first column."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import NDArray

from gpucorrect.api.options import listed
from gpucorrect.errors import InputError
from gpucorrect.io.numbers import EITHER_READING, decimal_mark, parse_number
from gpucorrect.io.text import Line, TextTable, clean, is_missing, open_table
from gpucorrect.progress import logger
from gpucorrect.resources import require_memory

VALUES_AT_ONCE = 4 << 20
SWAP_MARKS = str.maketrans(".,", ",.")
LIKE_A_NUMBER = re.compile(r"\W*\d.*|[-+]?inf(inity)?", re.IGNORECASE)
TOTAL = re.compile(r"(grand )?totals?:?|summe?|gesamt", re.IGNORECASE)
BARCODE = r"[ACGT]{8}"
COMMON_GENE = r"(?i)ENS[A-Z]*G\d{6}.*|ACTB|GAPDH|B2M|MALAT1|MT[-.]CO\d|RP[LS]\d{1,2}"
CORNERS = {"rows": r"(?i)cells?|barcodes?", "columns": r"(?i)genes?|symbols?|features?"}
DATE = r"\d{1,2}[-. ]+(?:Mar|Mrz|Sep|Oct|Okt|Dec|Dez)"


@dataclass(frozen=True)
class TableOptions:
    cells_in: str | None = None
    """Either "rows" or "columns"."""
    decimal: str | None = None
    encoding: str = "utf-8-sig"


def read_table(path: Path, options: TableOptions, share_known: Callable[[pd.Index], float] | None = None) -> ad.AnnData:
    """`share_known` tells which share of some names the metadata lists as cells."""
    with open_table(path, options.encoding) as table:
        parser = _Parser(table, options.decimal)
        values = sp.vstack(list(parser.blocks()), format="csr")
    name_column, *notes = parser.text_columns
    rows = pd.DataFrame({table.header[column]: parser.texts[column] for column in notes if table.header[column]})
    rows = rows.reindex(range(values.shape[0])).set_axis(_names(parser.texts[name_column], path, "first column"))
    columns = pd.DataFrame(index=_names([table.header[column] for column in parser.number_columns], path, "header"))
    if len(rows.columns):
        logger.warning("%s: the columns %s hold text, and are kept as annotations.", path, listed(rows.columns))
    adata = _without_totals(ad.AnnData(values, obs=rows, var=columns), path)
    if (options.cells_in or _cells_in(adata, table.header[name_column], share_known, path)) == "columns":
        adata = ad.AnnData(adata.X.T.tocsr(), obs=adata.var, var=adata.obs)
    if (dates := adata.var_names.str.fullmatch(DATE)).any():
        logger.warning("%s: a spreadsheet has turned gene names into dates: %s.", path, listed(adata.var_names[dates]))
    if 2 * values.nnz > adata.n_obs * adata.n_vars:
        adata.X = adata.X.toarray()
    return adata


class _Parser:
    """NumPy reads plain numbers. Lines that it refuses are read again field by field, to name what is wrong."""

    def __init__(self, table: TextTable, decimal: str | None) -> None:
        self._table, self._decimal = table, decimal
        self.text_columns, self.number_columns = _kinds_of_column(table)
        self.texts: dict[int, list[str]] = {column: [] for column in self.text_columns}

    def blocks(self) -> Iterator[Any]:
        held = 0
        while lines := list(islice(self._table.lines, VALUES_AT_ONCE // len(self._table.header) + 1)):
            if (parsed := self._quickly(lines)) is None and self._decimal is None and self._find_decimal(lines):
                parsed = self._quickly(lines)
            values, texts = parsed or self._carefully(lines)
            for column, names in self.texts.items():
                names.extend(texts[column])
            block = _sparse(values)
            held += 8 * block.nnz
            require_memory(2 * held, f"Reading {self._table.path}", "Convert it to .h5ad or .zarr, which are streamed.")
            yield block

    def _quickly(self, lines: list[Line]) -> tuple[NDArray[np.float32], dict[int, list[str]]] | None:
        separator, width, swap = self._table.separator, len(self._table.header), self._decimal == ","
        if swap and separator == ",":
            return None
        others = set(range(width)).difference(self.number_columns)
        texts: dict[int, list[str]] = {column: [] for column in others}
        try:
            values = np.loadtxt(
                [(text.translate(SWAP_MARKS) if swap else text).rstrip(f"{separator} \n") for _, text in lines],
                np.float32,
                comments=None,
                delimiter=separator,
                converters={column: partial(_note, texts[column], swap) for column in others},
                ndmin=2,
                quotechar='"',
            )
        except ValueError:
            return None
        points_in_numbers = self._decimal is None and sum(text.count(".") for _, text in lines) > sum(
            name.count(".") for names in texts.values() for name in names
        )
        stray = any(any(texts[column]) for column in others.difference(self.text_columns))
        if values.shape[1] != width or points_in_numbers or stray or not np.isfinite(values).all():
            return None
        return values.take(self.number_columns, axis=1), texts

    def _find_decimal(self, lines: list[Line]) -> bool:
        def fields() -> Iterator[tuple[int, str]]:
            for line in lines:
                row = self._table.fields(line)
                yield from ((line[0], row[column]) for column in self.number_columns)

        self._decimal = decimal_mark(field for _, field in fields())
        if self._decimal is None and (
            unclear := next((at for at in fields() if EITHER_READING.fullmatch(at[1])), None)
        ):
            if self._table.separator != "," or "," in unclear[1]:
                raise InputError(
                    f"{self._table.path}, line {unclear[0]}: in {unclear[1]!r} the mark may be a decimal mark or stand "
                    "between thousands. Pass --decimal . or --decimal , to name the decimal mark."
                )
            self._decimal = "."
        return self._decimal is not None

    def _carefully(self, lines: list[Line]) -> tuple[NDArray[np.float32], dict[int, list[str]]]:
        table, values = self._table, np.empty((len(lines), len(self.number_columns)), np.float32)
        texts: dict[int, list[str]] = {column: [] for column in self.text_columns}
        unnamed = set(range(len(table.header))).difference(self.number_columns, self.text_columns)
        for row, line in enumerate(lines):
            fields = table.fields(line)
            distinct = {fields[column] for column in self.number_columns}
            numbers = {field: parse_number(field, self._decimal or ".") for field in distinct}
            wrong = [column for column in self.number_columns if numbers[fields[column]] is None]
            if wrong or (wrong := [column for column in unnamed if fields[column]]):
                name, field = table.header[wrong[0]], fields[wrong[0]]
                fault = "is not a number" if name else "is in a column without a name"
                raise InputError(f"{table.path}, line {line[0]}, column {name or wrong[0] + 1!r}: {field!r} {fault}.")
            with np.errstate(over="ignore"):  # the method reports infinite values
                values[row] = [numbers[fields[column]] for column in self.number_columns]
            for column, names in texts.items():
                names.append(fields[column])
        return values, texts


def _note(names: list[str], swapped: bool, field: str) -> float:
    names.append(clean(field.translate(SWAP_MARKS) if swapped else field).removeprefix('"').removesuffix('"'))
    return 0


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
    moved = distinct and (row_numbers or repeated_labels or _are_values(cells[first]))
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


def _are_values(fields: Sequence[str]) -> bool:
    """Distinct whole numbers may be names: row numbers, or Entrez identifiers."""
    numeric = all(map(_is_number, fields))
    return numeric and (len(set(fields)) < len(fields) or not all(map(str.isdigit, fields)))


def _names(names: list[str], path: Path, place: str) -> pd.Index:
    if _are_values(names):
        raise InputError(f"{path} has numbers in its {place}, where the names of cells or genes belong.")
    if "" in names:
        raise InputError(f"{path}: row {names.index('') + 1:,} of the table has no name.")
    return pd.Index(names)


def _without_totals(adata: ad.AnnData, path: Path) -> ad.AnnData:
    rows, columns = (
        np.array([bool(TOTAL.fullmatch(name)) for name in axis]) for axis in (adata.obs_names, adata.var_names)
    )
    if not (rows.any() or columns.any()):
        return adata
    logger.warning("%s: left out the sums named %s.", path, listed([*adata.obs_names[rows], *adata.var_names[columns]]))
    return adata[~rows, ~columns].copy()


def _cells_in(adata: ad.AnnData, corner: str, share_known: Callable[[pd.Index], float] | None, path: Path) -> str:
    """The first kind of evidence that tells the two axes apart."""
    axes = {"rows": (adata.obs_names, adata.var_names), "columns": (adata.var_names, adata.obs_names)}
    tests: list[Callable[[str], float]] = [
        lambda way: 0 if share_known is None else share_known(axes[way][0]),
        lambda way: axes[way][0].str.contains(BARCODE).mean() > 0.5,
        lambda way: axes[way][1].str.fullmatch(COMMON_GENE).any(),
        lambda way: bool(re.match(CORNERS[way], corner)),
    ]
    for test in tests:
        if (rows := test("rows")) != (columns := test("columns")):
            return "rows" if rows > columns else "columns"
    unlisted = "" if share_known is None else " The metadata does not settle it."
    raise InputError(
        f"{path}: cannot tell whether the cells are the rows ({adata.obs_names[0]!r}, ...) or the columns "
        f"({adata.var_names[0]!r}, ...).{unlisted} Pass --cells-in rows or --cells-in columns."
    )
