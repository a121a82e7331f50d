from pathlib import Path

import anndata as ad
import pytest
from hypothesis import HealthCheck, settings

SHARED = Path(__file__).resolve().parents[2] / "shared"

settings.register_profile(
    "seeded", derandomize=True, max_examples=25, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """Public data and the authors' outputs, which are kept beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("the shared folder is absent")
    return SHARED


@pytest.fixture(scope="session")
def public_data(shared):
    return lambda name: ad.read_h5ad(shared / "data" / f"{name}.h5ad")
