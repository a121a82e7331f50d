"""Numbers beside the expression in a table become neither cells nor genes."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from gpucorrect.errors import InputError
from gpucorrect.io import read_input
from gpucorrect.io.tables import TableOptions

RNG = np.random.default_rng(0)
LIKE_ANNOTATIONS = ["ID2", "END3", "SUM1", "PC", "GC", "MAX", "age-1", "run", "Cluster_12", "Metazoa_SRP", "Y_RNA"]
GENES = ["ACTB", *LIKE_ANNOTATIONS, *(f"G{number}" for number in range(108))]
CELLS = ["sample_1", "batch2", "ctrl_sample", "HTO_A", *(f"c{number}" for number in range(56))]
MEANS = np.r_[20, RNG.lognormal(-1, 1.5, len(GENES) - 1)] * np.r_[300, np.ones(len(CELLS) - 1)][:, None]
COUNTS = pd.DataFrame(RNG.poisson(MEANS), CELLS, GENES)
"""Cells x genes. One cell and one gene have hardly a zero."""
PLACES = RNG.integers(10**4, 2 * 10**8, len(GENES))
OF_GENES = {
    "Start": PLACES,
    "End": PLACES + 900,
    "Length": PLACES % 977 + 200,
    "entrez": PLACES,
    "entrezgene_id": PLACES,
    "GC content": np.linspace(0.25, 0.75, len(GENES)).round(2),
    "Laenge": PLACES % 977 + 200,
    "alle": COUNTS.sum().to_numpy(),
}
OF_CELLS = {
    "batch": np.arange(60) % 2,
    "nCount_RNA": COUNTS.sum(axis=1).to_numpy(),
    "nGene": (COUNTS > 0).sum(axis=1).to_numpy(),
    "percent.mt": np.arange(60) / 4,
    "seurat_clusters": np.arange(60) % 7,
    "UMAP_1": np.arange(60) / 4 - 5,
    "libsize": COUNTS.sum(axis=1).to_numpy() + 17,
    "__no_feature": np.full(60, 20000),
    "N_unmapped": np.full(60, 800),
    "CD3|CD3E|AHS0033|pAbO": np.arange(60) + 5000,
    "CD4_TotalSeqB": np.arange(60),
    "ADT_CD8": np.arange(60),
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    def read(text, **options):
        (path := tmp_path_factory.mktemp("tables") / "table.txt").write_text(text)
        return read_input(path, tables=TableOptions(**options))

    return read


def assert_is_the_counts(adata):
    assert (sorted(adata.obs_names), sorted(adata.var_names)) == (sorted(CELLS), sorted(GENES))
    np.testing.assert_array_equal(sp.csr_matrix(adata[CELLS, GENES].X).toarray(), COUNTS)


@given(st.sets(st.sampled_from(list(OF_CELLS))), st.sets(st.sampled_from(list(OF_GENES))), st.booleans(), st.booleans())
def test_annotations_are_kept_apart(read, of_cells, of_genes, cells_in_rows, first):
    frame = COUNTS.assign(**{name: OF_CELLS[name] for name in sorted(of_cells)})
    extra = pd.DataFrame({name: OF_GENES[name] for name in sorted(of_genes)}, GENES).T
    frame = pd.concat([frame, extra]).fillna(frame.sum()) if of_genes else frame
    frame = frame if cells_in_rows else frame.T
    adata = read(frame.iloc[:, :: -1 if first else 1].to_csv(sep="\t"), decimal=".")
    assert_is_the_counts(adata)
    for notes, names, order, values in [(adata.obs, of_cells, CELLS, OF_CELLS), (adata.var, of_genes, GENES, OF_GENES)]:
        assert set(notes) == names
        for name in names:
            np.testing.assert_allclose(notes[name][order].astype(float), values[name], rtol=1e-6)


def test_featurecounts(read):
    places = {"Chr": "chr1;chr1", "Start": [f"{at};{at + 5}" for at in PLACES], "End": PLACES, "Strand": "+"}
    frame = pd.concat([pd.DataFrame(places | {"Length": 900}, GENES), COUNTS.T], axis=1).rename_axis("Geneid")
    adata = read("# Program:featureCounts v2.0.1\n" + frame.to_csv(sep="\t"))
    assert_is_the_counts(adata)
    assert list(adata.var) == ["Chr", "Start", "End", "Strand", "Length"]
    np.testing.assert_array_equal(adata.var["End"], PLACES)


def test_a_table_of_antibodies_is_data(read):
    assert read(COUNTS.add_suffix("_ADT", axis=1).to_csv(), cells_in="rows").shape == COUNTS.shape


@pytest.mark.parametrize("columns", [["gene", "cell", "count"], ["cell", "gene", "count"], ["count", "cell", "gene"]])
@pytest.mark.parametrize("sorted_by", ["gene", "cell"])
@pytest.mark.parametrize("row_numbers", [False, True])
def test_a_long_table(columns, sorted_by, row_numbers, read):
    lines = COUNTS.rename_axis(index="cell", columns="gene").stack().rename("count").reset_index().query("count > 0")
    assert_is_the_counts(read(lines.sort_values(sorted_by)[columns].to_csv(index=row_numbers)))


@pytest.mark.parametrize("more", [{"tpm": 1.5}, {"cell": "c1"}, {"cell": range(7200)}])
def test_a_long_table_that_is_unclear(more, read):
    lines = COUNTS.rename_axis(index="cell", columns="gene").stack().rename("x").reset_index().assign(**more)
    with pytest.raises(InputError, match="as a long table does"):
        read(lines[["gene", *lines.columns.drop("gene")]].to_csv(index=False))


def test_a_long_table_does_not_lose_its_first_line_to_the_header(read):
    with pytest.raises(InputError, match="needs a header"):
        read(COUNTS.stack().reset_index().to_csv(index=False, header=False))
