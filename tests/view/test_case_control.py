"""The how-to page, run as it is written, against the truth of its simulation."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.metrics import adjusted_rand_score

from gpucorrect.cli import main

PAGE = Path(__file__).resolve().parents[2] / "docs" / "case-control.md"


@pytest.mark.filterwarnings("ignore:The argument use_rep is deprecated")  # scanpy 1.11 has no other name for it
def test_the_page_finds_the_true_effects_and_few_others(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made = {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL):
        if language == "python":
            exec(code, made)
        elif language == "sh":
            result = CliRunner().invoke(main, shlex.split(code)[1:], catch_exceptions=False)
            assert result.exit_code == 0, result.output
        else:
            assert Path("sheet.csv").read_text().startswith(code)
    adata, cells = made["adata"], made["cells"]
    types = cells.obs["cell_type"][adata.obs_names]
    assert adjusted_rand_score(types, adata.obs["leiden"]) > 0.95
    assert made["lost"].empty
    assert "is confounded with the batches" in Path("report.html").read_text(encoding="utf-8")

    abundant = made["abundance"].query("fdr < 0.05").index
    assert list(pd.crosstab(adata.obs["leiden"], types).idxmax(axis=1)[abundant]) == ["type4"]
    found = made["genes"]["fdr"] < 0.05
    true = cells.var["condition_effect"][found.index.get_level_values("gene")].to_numpy() != 0
    assert true[found].mean() > 0.85
    assert found[true].mean() > 0.3
