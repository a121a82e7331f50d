"""A table gives the same data however it was saved, or a message that names the cause."""

import gzip

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from gpucorrect.errors import InputError
from gpucorrect.io import read_input
from gpucorrect.io.numbers import decimal_mark, parse_number
from gpucorrect.io.tables import TableOptions

CELLS, GENES = ["c-1", "c-2", "c-3"], ["ACTB", "AL627309.1", "NA", "2310057J18Rik"]
VALUES = np.array([[0, 1.5, 1200.25], [2, 0, 0], [0, 0.125, 3], [0, 0, 7]], np.float32).T
CLEAN = "gene,c-1,c-2,c-3\nACTB,0,1.5,1200.25\nAL627309.1,2,0,0\nNA,0,0.125,3\n2310057J18Rik,0,0,7\n"
FRAME = pd.DataFrame(VALUES.T, GENES, CELLS)
R_STYLE = {"quoting": 2, "float_format": None}
SAVED_AS = {
    "clean": CLEAN,
    "cells in rows": FRAME.T.to_csv(),
    "tabs": FRAME.to_csv(sep="\t"),
    "write.csv": FRAME.to_csv(**R_STYLE),
    "write.csv2": FRAME.to_csv(sep=";", decimal=",", quoting=1),
    "write.table": FRAME.to_csv(sep=" ", index_label=False, **R_STYLE),
    "write.table with tabs": FRAME.to_csv(sep="\t", index_label=False),
    "write.csv of a tibble": FRAME.rename_axis("gene").reset_index().to_csv(**R_STYLE),
    "European Excel": "\ufeffsep=;\r\n" + FRAME.to_csv(sep=";", decimal=",", lineterminator="\r\n"),
    "decimal commas in quotes": FRAME.to_csv(decimal=","),
    "thousands": CLEAN.replace("1200.25", '"1,200.25"'),
    "European thousands": FRAME.to_csv(sep=";", decimal=",").replace("1200", "1.200"),
    "title and empty rows": "My counts,,,\n,,,\n" + CLEAN + ",,,\n\n",
    "comments": "# made by a pipeline\n" + CLEAN.replace("NA,", "# checked\nNA,"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "spaces": CLEAN.replace(",", " , "),
    "names last": FRAME.assign(gene=GENES).to_csv(index=False),
    "sums": FRAME.assign(Total=FRAME.sum(axis=1)).T.assign(Total=lambda frame: frame.sum(axis=1)).T.to_csv(),
}


@pytest.fixture
def read(tmp_path):
    def read(text, name="table.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_input(tmp_path / name, tables=TableOptions(**options))

    return read


def assert_is_the_table(adata):
    assert (list(adata.obs_names), list(adata.var_names)) == (CELLS, GENES)
    np.testing.assert_array_equal(sp.csr_matrix(adata.X).toarray(), VALUES)


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize("values_at_once", [1, 1000])
def test_ways_of_saving(form, values_at_once, read, monkeypatch):
    monkeypatch.setattr("gpucorrect.io.parser.VALUES_AT_ONCE", values_at_once)
    assert_is_the_table(read(SAVED_AS[form]))


def test_gzip_and_other_encodings(read):
    assert_is_the_table(read(gzip.compress(CLEAN.encode()), "TABLE.TSV.GZ"))
    assert_is_the_table(read(CLEAN.encode("utf-16"), encoding="utf-16"))
    with pytest.raises(InputError, match=r"not utf-8 text.*--encoding"):
        read(CLEAN.encode("utf-16"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("0.125", "NA"), "line 4, column 'c-2': 'NA' is not a number"),
        (CLEAN.replace("0.125", ""), "line 4, column 'c-2': '' is not a number"),
        (CLEAN.replace("0.125", "inf"), "line 4, column 'c-2': 'inf' is not a number"),
        (CLEAN.replace("0.125", '"0,125"'), "line 4, column 'c-2': '0,125' is not a number"),
        (CLEAN[:-3], "line 5: 3 fields, but the header has 4"),
        (CLEAN.replace("2,0,0", "2,0,0,5"), "line 3: 5 fields, but the header has 4"),
        (CLEAN.partition("\n")[2], "numbers in its header"),
        (FRAME.to_csv(index=False), "numbers in its first column"),
        (CLEAN.replace("NA", '"NA'), "opens a quote"),
        ("cell,batch\nc-1,a\nc-2,b\n", "no columns of numbers"),
        ("gene,c-1\n", "no rows of data"),
        ("", "no rows of data"),
        (",a,b\nx,1,2\ny,3,4\n", "--cells-in"),
    ],
)
def test_faults_are_named(text, message, read):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_mark_that_could_be_either_needs_an_option(read):
    text = "gene;a;b\nACTB;1.234;2\nCD4;3;4\n"
    with pytest.raises(InputError, match=r"line 2: in '1.234'.*--decimal"):
        read(text)
    assert read(text, decimal=",").X[0, 0] == 1234
    assert read(text, decimal=".").X[0, 0] == np.float32(1.234)


def test_orientation_from_barcodes_or_the_option(read):
    text = ",x,y,z\nAAACCTGAGC-1,1,2,3\nAAACCTGCAT-1,4,5,6\n"
    assert read(text).shape == (2, 3)
    assert read(text, cells_in="columns").shape == (3, 2)


def test_columns_of_text_become_annotations(read):
    adata = read("batch,cell,ACTB,CD4\na,c1,1,2\na,c2,3,4\nb,c3,5,6\nb,c4,7,8\n")
    assert adata.obs["batch"].to_dict() == {"c1": "a", "c2": "a", "c3": "b", "c4": "b"}
    assert list(adata.var_names) == ["ACTB", "CD4"]


def test_genes_turned_into_dates_are_pointed_out(read, caplog):
    read(CLEAN.replace("NA", "2-Sep"))
    assert "dates: '2-Sep'" in caplog.text


@given(st.integers(-(10**9), 10**9), st.sampled_from(["", ",", " ", "'"]), st.booleans())
def test_numbers_of_any_locale(hundredths, separator, european):
    text = f"{hundredths / 100:,.2f}".replace(",", separator)
    text = text.translate(str.maketrans(".,", ",.")) if european else text
    assert parse_number(text, decimal_mark([text])) == hundredths / 100
