"""An expression matrix from a text table, with names in its header and its first column."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp

from gpucorrect.api.options import listed
from gpucorrect.errors import InputError
from gpucorrect.io.parser import TableParser, are_values
from gpucorrect.io.text import open_table
from gpucorrect.progress import logger

EXCEL_COLUMNS = 16_384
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
        if len(table.header) == EXCEL_COLUMNS:
            logger.warning("%s has exactly as many columns as Excel allows, so it may have been cut short.", path)
        parser = TableParser(table, options.decimal)
        values = sp.vstack(list(parser.blocks()), format="csr")
    name_column, *notes = parser.texts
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


def _names(names: list[str], path: Path, place: str) -> pd.Index:
    if are_values(names):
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
