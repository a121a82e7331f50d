from importlib.util import find_spec

import pytest

from gpucorrect.datasets import simulate

collect_ignore_glob = [] if find_spec("torch") else ["test_*.py"]


@pytest.fixture
def adata():
    return simulate(90, 3, n_genes=70, n_types=2)
