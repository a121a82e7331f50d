"""The package as users get it: from a wheel, outside the checkout, following the docs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs Python in an empty folder, with the unpacked wheel ahead of the checkout."""
    site, folder = tmp_path_factory.mktemp("site"), tmp_path_factory.mktemp("work")
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, ROOT]
    subprocess.run(install, check=True, capture_output=True)

    def run_python(*arguments):
        environment = {**os.environ, "PYTHONPATH": str(site), "MPLBACKEND": "agg"}
        done = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.replace(str(site), "SITE")

    return run_python


def test_wheel_finds_its_kernels(run):
    code = "from gpucorrect.backends.cuda import sources; print(*sorted(sources.FOLDER.iterdir()))"
    assert run("-c", code).split() == [
        f"SITE/gpucorrect/kernels/{path.name}" for path in sorted(ROOT.glob("kernels/*"))
    ]


def test_tutorial_finds_the_cell_types_and_their_markers(run):
    steps = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "tutorial.md").read_text(), re.DOTALL)
    checks = """
from sklearn.metrics import adjusted_rand_score
assert "kernels" in [path.name for path in __import__("pathlib").Path(gpucorrect.__path__[0]).iterdir()]
assert adjusted_rand_score(adata.obs["leiden"], adata.obs["cell_type"]) > 0.9
assert abs(adjusted_rand_score(adata.obs["leiden"], adata.obs["batch"])) < 0.05
assert (markers["logfoldchanges"] > 1).all()
assert values.shape == (adata.n_obs, len(markers))
assert (new.obs["canek_label"].astype(str) == new.obs["cell_type"].astype(str)).mean() > 0.95
print("checked")
"""
    assert run("-c", "\n".join([*steps, checks])).endswith("checked\n")


def test_documented_names_exist_after_a_plain_import(run):
    names = ["report.write_report", "errors.InputError", "io.read_input", "metrics.compare", "datasets.simulate"]
    for name in names:
        assert run("-c", f"import gpucorrect; print(gpucorrect.{name}.__name__)").strip() == name.partition(".")[2]
