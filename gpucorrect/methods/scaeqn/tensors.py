"""Where torch works, and how arrays get there and back."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from gpucorrect.backends.protocol import Backend, Dense
from gpucorrect.errors import DeviceError
from gpucorrect.progress import logger

ROWS_PER_CHUNK = 4096
"""Work on all cells goes this many at a time, so that its temporary arrays stay small."""


def training_device(backend: Backend, *, required: bool) -> torch.device:
    """The backend's device. If torch cannot use that GPU and it is not `required`, the CPU."""
    device = torch.device(backend.device)
    try:
        torch.zeros(1, device=device).add_(1)
    except (AssertionError, RuntimeError) as error:  # a build without CUDA raises the first
        problem = f"torch {torch.__version__} cannot use {device}: {str(error).strip().splitlines()[0]}"
        if required:
            raise DeviceError(f"{problem}. Install a torch built for this GPU, or pass device='cpu'.") from error
        logger.warning("Training on the CPU, because %s.", problem)
        return torch.device("cpu")
    return device


@contextmanager
def training_mode(device: torch.device) -> Iterator[None]:
    """Shields training from the caller's torch modes, and puts them back after it.

    Training magnifies rounding, so it uses one CPU thread: the thread count then cannot change the result.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False):
            yield
    except torch.OutOfMemoryError as error:
        raise DeviceError(f"Training ran out of memory on {device}; device='cpu' avoids this. {error}") from error
    finally:
        torch.set_num_threads(threads)


def to_tensor(backend: Backend, array: Dense, device: torch.device) -> Tensor:
    """Shares the array's memory if it is on `device`. torch refuses managed memory through DLPack."""
    return torch.from_numpy(backend.to_host(array)) if device.type == "cpu" else torch.as_tensor(array, device=device)


def to_array(backend: Backend, tensor: Tensor) -> Dense:
    tensor = tensor.detach().contiguous()
    return backend.asarray(tensor.numpy()) if tensor.is_cpu else backend.xp.from_dlpack(tensor)
