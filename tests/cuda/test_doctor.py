"""`gpucorrect doctor` where there is no GPU. device/test_backend.py has it with one."""

import sys
from importlib import metadata
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

from gpucorrect import doctor
from gpucorrect.cli import main


@pytest.fixture(autouse=True)
def no_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)


def test_the_cpu_alone_passes():
    result = CliRunner().invoke(main, ["doctor"])
    assert result.exit_code == 0, result.output
    assert f"numpy               {np.__version__}" in result.output
    assert "No usable GPU" in result.output
    assert all(f"ok      {stage} " in result.output for stage in doctor.STAGES if stage != "scaeqn")


@pytest.mark.parametrize(("device", "code", "message"), [("cuda", 4, "needs CuPy"), ("gpu", 3, "device must be")])
def test_a_device_that_cannot_be_used(device, code, message):
    result = CliRunner().invoke(main, ["doctor", "--device", device])
    assert result.exit_code == code
    assert message in result.output


@pytest.mark.parametrize(
    ("run", "detail"),
    [
        (lambda _: [np.array([np.nan])], "gives NaN"),
        (lambda _, rng=np.random.default_rng(0): [rng.random(1)], "two runs differ"),  # noqa: B008
        (lambda _: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_failed_stage_is_named_and_the_rest_go_on(monkeypatch, run, detail):
    monkeypatch.setattr(doctor, "STAGES", {"pca": doctor.Stage(run), "median": doctor.STAGES["median"]})
    result = CliRunner().invoke(main, ["doctor", "--device", "cpu"])
    assert result.exit_code == 1
    assert detail in result.output
    assert "ok      median" in result.output
    assert "failed: pca on cpu." in result.output


def test_clashing_builds_are_both_listed(monkeypatch):
    builds = [SimpleNamespace(name=name, version="14.3") for name in ("cupy-cuda12x", "cupy_cuda13x")]
    monkeypatch.setattr(metadata, "distributions", lambda: builds)
    assert doctor.installed()["cupy"] == "14.3 (cupy-cuda12x), 14.3 (cupy-cuda13x)"
