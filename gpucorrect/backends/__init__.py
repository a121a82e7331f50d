"""The only code that computes on a particular device."""

import re
from functools import cache
from importlib.util import find_spec
from typing import Any

from gpucorrect.backends.protocol import Backend
from gpucorrect.errors import DeviceError, InputError
from gpucorrect.progress import logger


def device_of(array: Any) -> str:
    """Where a dense, sparse or Dask array's values live: "cpu" or "cuda:N"."""
    array = getattr(array, "_meta", array)
    values = array.data if hasattr(array, "nnz") else array
    return f"cuda:{values.device.id}" if hasattr(values, "__cuda_array_interface__") else "cpu"


def get_backend(device: str = "auto", data: Any = None) -> Backend:
    """The backend for `device`. "auto" and "cuda" prefer the GPU that already holds `data`."""
    if not isinstance(device, str) or not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise InputError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}.")
    if device in ("auto", "cuda") and device_of(data) != "cpu":
        device = device_of(data)
    if device == "auto":
        device = _usable_device()
    if device == "cpu":
        from gpucorrect.backends.cpu import CpuBackend

        return CpuBackend()
    from gpucorrect.backends.cuda import open_backend

    return open_backend(device)


def prepare_device(device: str) -> str:
    """For a command, which may start processes: get the device's kernels ready. Returns its full name."""
    if (device := get_backend(device).device) == "cpu":
        from gpucorrect.backends.cpu import precompile

        precompile.precompile()
    return device


@cache
def _usable_device() -> str:
    if find_spec("cupy") is None:
        return "cpu"
    try:
        get_backend("cuda")
    except DeviceError as error:
        logger.info("Using the CPU. %s", error)
        return "cpu"
    return "cuda"
