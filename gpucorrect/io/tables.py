"""An expression matrix from a text table, with names in its header and its first column."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import anndata as ad
import pandas as pd
import scipy.sparse as sp

from gpucorrect.api.options import listed
from gpucorrect.errors import InputError
from gpucorrect.io.annotations import not_cells, not_genes
from gpucorrect.io.numbers import are_values, is_number, typed_columns
from gpucorrect.io.parser import parse
from gpucorrect.io.text import open_table
from gpucorrect.progress import logger

EXCEL_COLUMNS = 16_384
MOST_VALUES_OF_A_LONG_TABLE = 3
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
        values, header, texts = parse(table, options.decimal)
    corner, names = texts.columns[0], texts.iloc[:, 0]
    if (
        values.shape[1] <= MOST_VALUES_OF_A_LONG_TABLE
        and 2 * names.nunique() <= len(names)
        and not are_values(list(names))
    ):
        values, names, header = _widened(values, texts, path, header[0])
        texts = pd.DataFrame({corner: names})
    rows = typed_columns(
        texts.iloc[:, 1:].loc[:, lambda frame: ~frame.columns.duplicated()], options.decimal, table.separator
    )
    obs, var = (
        rows.set_axis(_names(list(names), path, "first column")),
        pd.DataFrame(index=_names(header, path, "header")),
    )
    if (options.cells_in or _cells_in(obs.index, var.index, corner, share_known, path)) == "columns":
        values, obs, var = values.T.tocsr(), var, obs
    adata = _with_annotations_apart(values, obs, var)
    if notes := [*adata.obs.columns, *adata.var.columns]:
        logger.warning("%s: %s are kept as annotations, and not as cells or genes.", path, listed(notes))
    if (dates := adata.var_names.str.fullmatch(DATE)).any():
        logger.warning("%s: a spreadsheet has turned gene names into dates: %s.", path, listed(adata.var_names[dates]))
    if 2 * adata.X.nnz > adata.n_obs * adata.n_vars:
        adata.X = adata.X.toarray()
    return adata


def _names(names: list[str], path: Path, place: str) -> pd.Index:
    if are_values(names):
        raise InputError(f"{path} has numbers in its {place}, where the names of cells or genes belong.")
    if "" in names:
        raise InputError(f"{path}: row {names.index('') + 1:,} of the table has no name.")
    return pd.Index(names)


def _widened(
    values: sp.csr_matrix, texts: pd.DataFrame, path: Path, title: str
) -> tuple[sp.csr_matrix, pd.Index, list[str]]:
    """A long table has a line for each gene in each cell."""
    if (texts.shape[1], values.shape[1]) != (2, 1) or texts.duplicated().any() or is_number(title):
        raise InputError(
            f"{path} repeats the names in {texts.columns[0]!r}, as a long table does. Such a table needs a header, "
            "three columns (a gene's name, a cell's name and a value), and no pair twice."
        )
    (rows, names), (columns, header) = (pd.factorize(column) for _, column in texts.items())
    wide = sp.csr_matrix((values.toarray().ravel(), (rows, columns)))
    wide.eliminate_zeros()
    return wide, names, list(header)


def _with_annotations_apart(values: sp.csr_matrix, obs: pd.DataFrame, var: pd.DataFrame) -> ad.AnnData:
    names, cells = obs.index, ~not_cells(values, obs.index)
    genes = ~not_genes(values if cells.all() else values[cells], var.index)
    obs = obs.assign(**dict(zip(var.index[~genes], values[:, ~genes].toarray().T, strict=True)))[cells]
    var = var.assign(**dict(zip(names[~cells], values[~cells].toarray(), strict=True)))[genes]
    return ad.AnnData(values if cells.all() and genes.all() else values[cells][:, genes], obs=obs, var=var)


def _cells_in(
    rows: pd.Index, columns: pd.Index, corner: str, share_known: Callable[[pd.Index], float] | None, path: Path
) -> str:
    """The first kind of evidence that tells the two axes apart."""
    axes = {"rows": (rows, columns), "columns": (columns, rows)}
    tests: list[Callable[[str], float]] = [
        lambda way: 0 if share_known is None else share_known(axes[way][0]),
        lambda way: axes[way][0].str.contains(BARCODE).mean() > 0.5,
        lambda way: axes[way][1].str.fullmatch(COMMON_GENE).any(),
        lambda way: bool(re.match(CORNERS[way], corner)),
    ]
    for test in tests:
        if test("rows") != test("columns"):
            return max(axes, key=test)
    unlisted = "" if share_known is None else " The metadata does not settle it."
    raise InputError(
        f"{path}: cannot tell whether the cells are the rows ({rows[0]!r}, ...) or the columns "
        f"({columns[0]!r}, ...).{unlisted} Pass --cells-in rows or --cells-in columns."
    )
