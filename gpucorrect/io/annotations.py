"""Rows and columns of numbers that stand beside the expression in a table, but are neither cells nor genes."""

import re
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

SUBJECTS = frozenset(
    """batch sample donor patient individual subject plate lane replicate cluster clusters leiden louvain ident label
    group condition celltype age sex day time timepoint stage phase score count counts feature features umi umis reads
    genes cells total totals sum summe gesamt depth percent pct fraction doublet size chr chrom chromosome start end
    strand length width content entrez entrezid entrezgene ncbi hgnc geneid id type tissue region genotype treatment
    dose species dataset study experiment library well channel pool site class state pseudotime mito ribo""".split()  # noqa: SIM905
)
QUALIFIERS = {"n", "gene", "cell", "grand", "gc", "exon", "transcript", "eff", "effective", "position", "bp", "rna"}
WORD_BREAK = re.compile(r"[_. :]+|(?<=[a-z])(?=[A-Z])")
FIXED_NAME = re.compile(
    r"__\w+|N_(unmapped|multimapping|noFeature|ambiguous)|no_feature|ambiguous|too_low_aQual|not_aligned"
    r"|alignment_not_unique|nGene|(?i:umap|tsne)_?\d|\w+_snn_res\..*"
)
"""The reads that HTSeq and STAR gave to no gene, and Seurat's results."""
ANTIBODY = re.compile(r"(?i)\|pAbO$|\(Ab\)$|TotalSeq|^(?:ADT|CITE|HTO|hashtag|prot)[-_]|[-_.](?:ADT|HTO|prot|protein)$")
FEWEST_TO_JUDGE_BY = 50


def is_named_as_annotation(name: str, *, among_genes: bool = False) -> bool:
    """Cells may be named ctrl_sample, so every word must fit. Among genes one will do, unless it is numbered."""
    words = WORD_BREAK.sub(" ", name).lower().split()
    if SUBJECTS.isdisjoint(words):
        return bool(FIXED_NAME.fullmatch(name))
    return (
        words[-1].isalpha() if among_genes else set(words) <= SUBJECTS | QUALIFIERS or bool(FIXED_NAME.fullmatch(name))
    )


def not_cells(values: sp.csr_matrix, names: pd.Index) -> Any:
    """A mask. Beside cells, which lack many genes, a full row that is above their mean and unlike it is no cell."""
    found, filled = np.array([*map(is_named_as_annotation, names)]), np.diff(values.indptr) / values.shape[1]
    if values.shape[1] >= FEWEST_TO_JUDGE_BY and np.median(filled) < 0.8 and filled.max() >= 0.9:
        profile = pd.Series(np.asarray(values[(filled < 0.9) & ~found].mean(axis=0)).ravel())
        for row in np.flatnonzero(filled >= 0.9):
            if (own := pd.Series(values[row].toarray().ravel())).quantile(0.1) > profile.quantile(0.9):
                found[row] |= own.nunique() == 1 or profile.nunique() == 1 or own.rank().corr(profile.rank()) < 0.3
    return _with_totals(values, found, at_most=1.01)


def not_genes(values: sp.csr_matrix, names: pd.Index) -> Any:
    """A mask. A cell's total may cover more genes than the table has."""
    named = [is_named_as_annotation(name, among_genes=True) or bool(ANTIBODY.search(name)) for name in names]
    return _with_totals(values.T, named, at_most=np.inf)


def _with_totals(values: Any, named: Any, *, at_most: float) -> Any:
    """Add a row that holds from one to `at_most` times the sum of the others. If most rows are named, they are data."""
    found = np.array(named) & (np.mean(named) <= 0.5)
    largest = np.arange(len(found)) == np.argmax(np.asarray(abs(values).log1p().sum(axis=1)).ravel() * ~found)
    own, others = (mask.astype(np.float32) @ values for mask in (largest, ~found & ~largest))
    ratios = own[others > 0] / others[others > 0]
    fits = (ratios > 0.99) & (ratios < at_most)
    judged = len(found) >= FEWEST_TO_JUDGE_BY and (others >= 0).mean() > 0.9
    return found | (largest & (judged and fits.sum() > 0.9 * len(fits)))
