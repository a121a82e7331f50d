"""The CUDA backend: CuPy, the kernels in `kernels/`, and RAPIDS where it is installed."""

import os
from functools import cache
from importlib import import_module

from gpucorrect.backends.protocol import Backend
from gpucorrect.errors import DeviceError

INSTALL_ADVICE = "Install gpucorrect with the extra [cuda13], or [cuda12] for a V100 or if nvidia-smi shows CUDA 12."


def open_backend(device: str) -> Backend:
    """The backend for "cuda:N", or for CuPy's current GPU if `device` is "cuda"."""
    try:
        runtime = import_module("cupy").cuda.runtime
    except ImportError as error:
        problem = "is not installed" if error.name == "cupy" else f"does not load ({_one_line(error)})"
        raise DeviceError(f"device={device!r} needs CuPy, which {problem}. {INSTALL_ADVICE}") from error
    try:
        n_gpus, current = runtime.getDeviceCount(), runtime.getDevice()
    except Exception as error:
        raise DeviceError(
            f"device={device!r} needs an NVIDIA GPU and a driver at least as new as CuPy's CUDA, but CUDA says: "
            f"{_one_line(error)}. Check nvidia-smi and CUDA_VISIBLE_DEVICES."
        ) from error
    index = int(device.partition(":")[2] or current)
    if index >= n_gpus:
        raise DeviceError(f"device={device!r} does not exist. GPUs are numbered from 0, and CUDA sees {n_gpus}.")
    return _working_backend(index, os.environ.get("GPUCORRECT_RAPIDS") != "0")


@cache
def _working_backend(index: int, use_rapids: bool) -> Backend:
    """CuPy loads its compiler and cuBLAS on first use, so a broken set-up shows only when they are tried."""
    from gpucorrect.backends.cuda.backend import CudaBackend

    backend = CudaBackend(index, use_rapids)
    try:
        with backend.active():
            ones = backend.xp.ones((2, 2), "float32")
            backend.to_host(backend.project(ones, ones @ ones))
    except DeviceError:
        raise
    except Exception as error:
        raise DeviceError(f"CuPy cannot compute on cuda:{index}: {_one_line(error)}. {INSTALL_ADVICE}") from error
    return backend  # type: ignore[return-value]  # its `providers` is found out on first use


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split()).rstrip(".")
