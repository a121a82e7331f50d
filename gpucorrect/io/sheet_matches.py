"""Which row of a sample sheet describes each cell. Rows are matched by path or name, never by position."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd

from gpucorrect.api.batches import read_column
from gpucorrect.api.options import listed
from gpucorrect.backends.protocol import Indices
from gpucorrect.errors import InputError
from gpucorrect.io.join import file_stem, sample_names
from gpucorrect.io.metadata import check_spelling, set_column
from gpucorrect.io.sheet import SampleSheet
from gpucorrect.io.text import MISSING, clean
from gpucorrect.progress import logger

NO_ROW = -1


class SheetMatches:
    """An input has a row of its own, or else holds several samples, which a column of its `obs` names."""

    def __init__(
        self, sheet: SampleSheet, paths: Sequence[Path], batch_keys: Sequence[str], within: Sequence[str]
    ) -> None:
        self._sheet, self._batch_keys, self._keys = sheet, batch_keys, [*batch_keys, *within]
        distinct = [column for column, fields in sheet.fields.items() if fields.is_unique]
        self._identifiers = sorted(distinct, key=lambda column: column != sheet.name_column)
        self.names = sample_names(paths)
        rows = max(self._readings(paths), key=lambda rows: len(set(rows) - {NO_ROW}), default=[NO_ROW] * len(paths))
        if (shared := pd.Index(rows).duplicated(keep=False) & (np.array(rows) != NO_ROW)).any():
            raise InputError(
                f"{sheet.path} has one row for all of {listed(np.array(paths)[shared])}. Give each its own."
            )
        if sheet.name_column is not None and NO_ROW not in rows:
            self.names = list(sheet.fields[sheet.name_column].iloc[rows])
        self._own_rows = dict(zip(self.names, rows, strict=True))
        self._of_cells: list[Indices] = []
        self._check_keys([row for row in rows if row != NO_ROW])  # before any input is read

    def add(self, adata: ad.AnnData, name: str) -> None:
        """For each input, in order."""
        row = self._own_rows[name]
        self._of_cells.append(self._rows_by_obs(adata, name) if row == NO_ROW else np.full(adata.n_obs, row))

    def annotate(self, joined: ad.AnnData) -> None:
        used, of_cells = np.unique(np.concatenate(self._of_cells), return_inverse=True)
        self._check_keys(used.tolist())
        if len(used) < len(self._sheet.fields):
            logger.info("Used %d of the %d rows of %s.", len(used), len(self._sheet.fields), self._sheet.path)
        for column, values in self._sheet.annotations(self._keys).iloc[used].items():
            values = values.cat.remove_unused_categories() if values.dtype == "category" else values
            set_column(joined, str(column), values.array.take(of_cells))

    def _readings(self, paths: Sequence[Path]) -> Iterator[list[int]]:
        """Each input's row, in each way that a sheet may refer to it, the surest first."""
        sheet = self._sheet
        for listed_paths in sheet.paths.values():
            yield _find([path and path.resolve() for path in listed_paths], [{path.resolve()} for path in paths])
        spellings = [
            set(map(clean, (name, path.name, file_stem(path)))) for name, path in zip(self.names, paths, strict=True)
        ]
        for column in self._identifiers:
            yield _find(list(sheet.fields[column]), spellings)
        for listed_paths in sheet.paths.values():  # the files have moved
            yield _find(sample_names([path or Path() for path in listed_paths]), spellings)
        if sheet.name_column is not None:  # as in SAMPLE/outs/filtered_feature_bc_matrix
            yield _find(list(sheet.fields[sheet.name_column]), [set(path.parts[:-1]) for path in paths])

    def _rows_by_obs(self, adata: ad.AnnData, name: str) -> Indices:
        sheet, shared = self._sheet, [column for column in self._identifiers if column in adata.obs]
        if not shared:
            known = [sheet.name_column] if sheet.name_column else [*sheet.paths, *sheet.fields][:1]
            raise InputError(
                f"{sheet.path} has no row for the input {name!r}; its column {known[0]!r} holds "
                f"{listed(sheet.fields[known[0]])}. Add a row with its path or name. For an input of several samples, "
                "give a column that has a different value in each row the name of its column in obs."
            )
        codes, values = read_column(adata, shared[0], "--samples")
        rows = pd.Index(sheet.fields[shared[0]]).get_indexer(pd.Index(map(clean, values)))
        if (rows == NO_ROW).any():
            raise InputError(
                f"{sheet.path} has no row for the input {name!r}, or for {listed(np.array(values)[rows == NO_ROW])} in "
                f"its obs[{shared[0]!r}]. That column of the sheet holds {listed(sheet.fields[shared[0]])}."
            )
        return rows[codes]

    def _check_keys(self, rows: list[int]) -> None:
        """The columns that define the design need a value in each row that is used."""
        sheet = self._sheet
        for column in (key for key in self._keys if rows and key in sheet.fields and key != sheet.name_column):
            fields = sheet.fields[column].iloc[rows]
            sheet.refuse(fields, fields == "", "there is no value")
            # Among names that all differ, NA is one more, and gives a batch of its own however it was meant.
            if not (column in self._batch_keys and fields.is_unique):
                missing = fields.map(lambda field: bool(MISSING.fullmatch(field)))
                sheet.refuse(fields, missing, "the value is missing", "Fill it in, or if that is a name, change it.")
            check_spelling(sheet.path, column, fields)


def _find(keys: Sequence[object], wanted: Sequence[set]) -> list[int]:
    """For each set, the one row whose key is in it."""
    rows_of = pd.Series(range(len(keys))).groupby(pd.Series(keys, dtype=object), sort=False).indices
    found = [[row for key in some for row in rows_of.get(key, ())] for some in wanted]
    return [int(rows[0]) if len(rows) == 1 else NO_ROW for rows in found]
