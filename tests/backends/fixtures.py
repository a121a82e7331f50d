"""Backends to run a test on. With no GPU, tests/cuda/test_stand_in.py runs the CUDA cases on the stand-in."""

import os
from importlib.util import find_spec
from unittest import mock

import pytest
from backends.tools import ON_STAND_IN, has_gpu

from gpucorrect.backends import get_backend

CPU = [] if ON_STAND_IN else ["cpu"]
CUPY = ["cupy"] if has_gpu() else []
RAPIDS = ["rapids"] if has_gpu() and find_spec("cuml") and find_spec("pylibcugraph") else []


def _opened(kind):
    with mock.patch.dict(os.environ, GPUCORRECT_RAPIDS=str(int(kind == "rapids"))):
        backend = get_backend("cpu" if kind == "cpu" else "cuda")
        assert ({"cuml", "cugraph"} <= set(backend.providers.values())) == (kind == "rapids")
        with backend.active():
            yield backend


@pytest.fixture(params=CPU + CUPY)
def backend(request):
    yield from _opened(request.param)


@pytest.fixture(params=CPU + CUPY + RAPIDS)
def provider(request, monkeypatch):
    """For the stages that RAPIDS can take over, which it then does at any size."""
    if request.param == "rapids":
        monkeypatch.setattr("gpucorrect.backends.cuda.backend.SMALL_SEARCH", 0)
    yield from _opened(request.param)


@pytest.fixture
def gpu():
    yield from _opened("cupy")


@pytest.fixture(params=CUPY + RAPIDS)
def gpu_provider(request):
    yield from _opened(request.param)
