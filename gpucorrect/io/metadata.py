"""A table of cell annotations, matched to cells by name."""

import re
from collections.abc import Iterator
from pathlib import Path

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

    def share_known(self, sample: str, names: pd.Index) -> float:
        return self._best_match(sample, names)[0]

    def annotate(self, adata: ad.AnnData, sample: str) -> None:
        """`sample` is the name of the input, which may be part of the cell names here, or have a column."""
        if adata.obs_names.has_duplicates:
            repeated = adata.obs_names[adata.obs_names.duplicated()].unique()
            raise InputError(
                f"{sample} repeats the cell names {listed(repeated)}, so they cannot be matched to {self.path}."
            )
        _, column, names, keys = self._best_match(sample, adata.obs_names, whole=True)
        rows = self._find_rows(sample, names, keys, adata.obs_names)
        if (again := self._used[rows]).any():
            raise InputError(
                f"Several inputs have a cell named {adata.obs_names[again][0]!r}, and {self.path} has one row for it. "
                f"Name its cells like '{adata.obs_names[again][0]}-{sample}', or add a column with the input's name."
            )
        self._used[rows] = True
        for position, name in enumerate(self._header):
            if name and position != column:
                set_column(adata, name, self._typed(self._rows[position]).array.take(rows))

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

    def _best_match(
        self, sample: str, cells: pd.Index, *, whole: bool = False
    ) -> tuple[float, int, pd.Index, pd.Index]:
        """The share of cells found, the column that names them, and both sides' names, spelt alike."""
        best: tuple[float, int, pd.Index, pd.Index] = (-1, 0, cells, cells)
        cells = cells if whole else cells[:: len(cells) // NAMES_TO_JUDGE_BY + 1]
        # Row numbers would match cells that are named by number, which is matching by position.
        columns = [c for c in self._rows if self._header[c] or not self._has_row_numbers_and_names(c, cells)]
        columns = [c for c in columns if self._rows[c].nunique() >= len(cells) / 2] or columns
        for mangle in (False, True):
            keys = {c: pd.Index(self._rows[c].map(_as_r_name) if mangle else self._rows[c]) for c in columns}
            for names in _spellings(cells, sample):
                names = names.map(_as_r_name) if mangle else names
                for column in columns:
                    if (share := float(names.isin(keys[column]).mean())) > best[0]:
                        best = share, column, names, keys[column]
                    if share == 1:
                        return best
        return best

    def _has_row_numbers_and_names(self, column: int, cells: pd.Index) -> bool:
        numbers = self._rows[column].str.isdigit().all()
        return bool(numbers) and any(cells.isin(self._rows[c]).all() for c in self._rows if c != column)

    def _find_rows(self, sample: str, names: pd.Index, keys: pd.Index, cells: pd.Index) -> NDArray[np.intp]:
        listed_here = keys.isin(names)
        if keys[listed_here].has_duplicates:
            for column in self._rows:
                if names.isin(keys[own := listed_here & (self._rows[column] == sample).to_numpy()]).all():
                    listed_here = own
                    break
        found = keys[listed_here]
        if found.has_duplicates or names.has_duplicates:
            repeated = found[found.duplicated()] if found.has_duplicates else cells[names.duplicated(keep=False)]
            raise InputError(
                f"{self.path} does not have exactly one row for each of the cells {listed(repeated.unique())}."
            )
        positions = found.get_indexer(names)
        if (missing := positions < 0).any():
            raise InputError(
                f"{self.path} has no row for {missing.sum():,} of the {len(cells):,} cells of {sample}, such as "
                f"{listed(cells[missing][:3])}. Cells are matched by name; its rows begin {listed(keys[:3])}."
            )
        return np.flatnonzero(listed_here)[positions]

    def _typed(self, fields: pd.Series) -> pd.Series:
        """Numbers only where no label is lost by it: 01 and 1 stay apart."""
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
                column = fields.map(numbers).astype(float)
                return column.astype(np.int64) if (column % 1 == 0).all() and column.abs().max() < 2**53 else column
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


def _spellings(cells: pd.Index, sample: str) -> Iterator[pd.Index]:
    """As given, as this program keeps barcodes apart, and as Seurat does."""
    cells = cells.map(clean)
    yield from (cells, cells + f"-{sample}", f"{sample}_" + cells, cells + f"_{sample}")


def _as_r_name(name: str) -> str:
    """R's read.csv turns the column 1-A into X1.A, and leaves the same name in a row alone."""
    return re.sub(r"^(?=[\d_]|\.\d)", "X", re.sub(r"[^\w.]", ".", name))
