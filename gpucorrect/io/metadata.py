"""A table of cell annotations, matched to cells by name."""

import re
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import anndata as ad
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpucorrect.api.options import listed
from gpucorrect.errors import InputError
from gpucorrect.io.numbers import decimal_mark, parse_number
from gpucorrect.io.tables import TableOptions
from gpucorrect.io.text import clean, is_missing, open_table
from gpucorrect.progress import logger

NAMES_TO_JUDGE_BY = 2000


class _Match(NamedTuple):
    share: float
    column: int
    rows: list[list[int]]
    """For each cell, the rows that have its name."""


class Metadata:
    """Rows may come in any order, and may list more cells than the data has."""

    def __init__(self, path: Path, options: TableOptions) -> None:
        with open_table(path, options.encoding) as table:
            rows = [table.fields(line) for line in table.lines]
        named = [name.replace("/", "_") for name in table.header]  # a slash would make a group in the output
        if repeated := {name for name in named if name and named.count(name) > 1}:
            raise InputError(f"{path} has more than one column named {listed(repeated)}.")
        self.path, self._header, self._decimal = path, named, options.decimal
        self._rows = pd.DataFrame(rows, dtype=object).drop_duplicates(ignore_index=True)
        self._used = np.zeros(len(self._rows), bool)
        # Row numbers come last: matching them to cells that are named by number is matching by position.
        self._name_columns = sorted(self._rows, key=lambda c: not named[c] and self._rows[c].str.isdigit().all())
        self._rows_by_name, self._typed = cache(self._index_names), cache(self._convert)  # one table serves many inputs

    def share_known(self, sample: str, names: pd.Index) -> float:
        return self._best_match(sample, names[:: len(names) // NAMES_TO_JUDGE_BY + 1]).share

    def annotate(self, adata: ad.AnnData, sample: str) -> None:
        """`sample` is the name of the input, which may be part of the cell names here, or have a column."""
        cells = adata.obs_names
        match = self._best_match(sample, cells)
        rows = self._one_row_each(match, sample, cells)
        if (again := pd.Index(rows).duplicated(keep=False)).any():
            raise InputError(
                f"{sample} repeats the cell names {listed(cells[again].unique())}, which {self.path} cannot match."
            )
        if (again := self._used[rows]).any():
            raise InputError(
                f"Several inputs have a cell named {cells[again][0]!r}, and {self.path} has one row for it. "
                f"Name its cells like '{cells[again][0]}-{sample}', or add a column with the input's name."
            )
        self._used[rows] = True
        for column, name in enumerate(self._header):
            if name and column != match.column:
                values = self._typed(column).array.take(rows)
                set_column(adata, name, values.remove_unused_categories() if hasattr(values, "categories") else values)

    def check_labels(self, column: str) -> None:
        """Labels typed by hand may split one batch in two."""
        if column in self._header:
            labels = pd.Series(self._rows[self._header.index(column)][self._used].unique())
            spelling = labels.str.normalize("NFKC").str.casefold().str.rstrip(".").str.split().str.join(" ")
            if (alike := spelling.duplicated(keep=False)).any():
                raise InputError(
                    f"{self.path}: the labels {listed(labels[alike])} in column {column!r} differ only in case, "
                    "spacing or a full stop. Spell them alike if they are one batch, and rename them if they are not."
                )

    def _best_match(self, sample: str, cells: pd.Index) -> _Match:
        """The column and the spelling that find the most cells."""
        best, spellings = _Match(-1, 0, []), _spellings([clean(cell) for cell in cells.tolist()], sample)
        for as_in_r, column in product((False, True), self._name_columns):
            if 2 * len(self._rows_by_name(column, False)) < len(cells) and best.share >= 0:
                continue
            known = self._rows_by_name(column, as_in_r)
            for names in spellings:
                rows = [known.get(name, []) for name in (map(_as_r_name, names) if as_in_r else names)]
                if (share := sum(map(bool, rows)) / len(cells)) == 1:
                    return _Match(share, column, rows)
                best = _Match(share, column, rows) if share > best.share else best
        return best

    def _index_names(self, column: int, as_in_r: bool) -> dict[str, list[int]]:
        rows: dict[str, list[int]] = {}
        for row, name in enumerate(self._rows[column].tolist()):
            rows.setdefault(_as_r_name(name) if as_in_r else name, []).append(row)
        return rows

    def _one_row_each(self, match: _Match, sample: str, cells: pd.Index) -> NDArray[np.intp]:
        if (missing := np.array([not rows for rows in match.rows])).any():
            raise InputError(
                f"{self.path} has no row for {missing.sum():,} of the {len(cells):,} cells of {sample}, such as "
                f"{listed(cells[missing][:3])}. Cells are matched by name; its rows begin "
                f"{listed(self._rows[match.column][:3])}."
            )
        candidates, counts = np.concatenate(match.rows), np.array([len(rows) for rows in match.rows])
        if len(candidates) == len(cells):
            return candidates
        for column in self._rows:  # barcodes that repeat between inputs
            own = self._rows[column].to_numpy()[candidates] == sample
            if np.array_equal(np.repeat(np.arange(len(cells)), counts)[own], np.arange(len(cells))):
                return candidates[own]
        raise InputError(
            f"{self.path} does not have exactly one row for each of the cells {listed(cells[counts > 1])}."
        )

    def _convert(self, column: int) -> pd.Series:
        """Numbers only where no label is lost by it: 01 and 1 stay apart."""
        fields = self._rows[column]
        values = [field for field in fields.unique() if not is_missing(field)]
        if values and {value.upper() for value in values} <= {"TRUE", "FALSE"}:
            return fields.map({value: value.upper() == "TRUE" for value in values}).astype("boolean")
        mark = self._decimal or decimal_mark(values) or "."
        if values and parse_number(values[0], mark) is not None:
            numbers = {value: parse_number(value, mark) for value in values}
            plain = not any(
                re.match(r"0\d|\d{16}|\d+,\d{3}$" if mark == "." else r"0\d|\d{16}", value) for value in values
            )
            if plain and len(set(numbers.values()) - {None}) == len(values):
                real = fields.map(numbers).astype(float)
                return real.astype(np.int64) if (real % 1 == 0).all() and real.abs().max() < 2**53 else real
        return fields.where(fields.isin(values)).astype(pd.CategoricalDtype(sorted(values)))


def set_column(adata: ad.AnnData, name: str, values: object) -> None:
    """A column that the input already has under that name is kept beside it."""
    if name in adata.obs and not adata.obs[name].astype(str).equals(pd.Series(values, adata.obs_names).astype(str)):
        kept = f"{name}_original"
        while kept in adata.obs:
            kept += "_original"
        logger.info("The input's own obs[%r] is kept as obs[%r].", name, kept)
        adata.obs[kept] = adata.obs[name]
    adata.obs[name] = values


def _spellings(cells: list[str], sample: str) -> list[list[str]]:
    """As given, as this program keeps barcodes apart, and as Seurat does."""
    affixes = [("", ""), ("", f"-{sample}"), (f"{sample}_", ""), ("", f"_{sample}")]
    return [[before + cell + after for cell in cells] for before, after in affixes]


def _as_r_name(name: str) -> str:
    """R's read.csv turns the column 1-A into X1.A, and leaves the same name in a row alone."""
    return re.sub(r"^(?=[\d_]|\.\d)", "X", re.sub(r"[^\w.]", ".", name))
