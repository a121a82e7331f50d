"""Telling which genes of several data sets are the same. Symbols change between releases, and repeat; IDs do not."""

import re
from functools import reduce

import pandas as pd

STABLE_ID = r"(?:\w+_)?(?:ENS[A-Z]*G\d{11}|FBgn\d{7}|WBGene\d{8}|AT[1-5CM]G\d{5})"
ID_COLUMN = re.compile(r"(?i)(?:ensembl[_.]?)?(?:gene|feature)[_.]?ids?")
VALUES_TO_JUDGE_BY = 100


def gene_ids(var: pd.DataFrame) -> pd.Index | None:
    """The index or column that holds a distinct ID for each gene, without Ensembl's version numbers."""
    for name, column in [("", var.index), *var.items()]:
        some = pd.Index(column.take(range(0, len(var), len(var) // VALUES_TO_JUDGE_BY + 1))).astype(str)
        named = ID_COLUMN.fullmatch(str(name)) and not some.str.isdigit().all()  # numbers may be positions
        if len(var) and (named or some.str.match(STABLE_ID).mean() > 0.5) and not column.isna().any():
            ids = pd.Index([re.sub(r"(?<=G\d{11})\.\d+", "", str(text)) for text in column], dtype=object)
            if ids.is_unique:
                return ids
    return None


def gene_keys(tables: list[pd.DataFrame]) -> list[pd.Index]:
    """For each `var`, what to match its genes by: IDs if all have IDs of one system, and otherwise names."""
    names = [var.index for var in tables]
    ids = [found for var in tables if (found := gene_ids(var)) is not None]
    if len(ids) < len(tables):
        return names
    by_id, by_name = (len(reduce(pd.Index.intersection, keys)) for keys in (ids, names))
    return ids if 2 * by_id > by_name else names
