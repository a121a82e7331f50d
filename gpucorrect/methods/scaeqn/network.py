"""Layers and their optimiser. All randomness comes from a NumPy generator, so every device starts alike."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from gpucorrect.errors import InputError

SHORTEST_LENGTH = 1e-6


class Perceptron:
    """Linear layers with ReLU between them, initialised as `torch.nn.Linear` is."""

    def __init__(self, widths: Sequence[int], rng: np.random.Generator, device: torch.device) -> None:
        def drawn(n_inputs: int, *shape: int) -> Tensor:
            values = rng.uniform(-1, 1, shape) / np.sqrt(n_inputs)
            return torch.as_tensor(values.astype(np.float32), device=device).requires_grad_()

        self.layers = [(drawn(m, m, n), drawn(m, n)) for m, n in pairwise(widths)]

    def parameters(self) -> list[Tensor]:
        return [tensor for layer in self.layers for tensor in layer]

    def __call__(self, inputs: Tensor) -> Tensor:
        return self.from_first_product(inputs @ self.layers[0][0])

    def from_first_product(self, product: Tensor) -> Tensor:
        """The output, given the inputs times the first weights."""
        values = product + self.layers[0][1]
        for weights, bias in self.layers[1:]:
            values = torch.addmm(bias, values.relu_(), weights)
        return values


class Adam:
    """torch's Adam with its default constants. `torch.optim.Adam` would first import the compiler, for over 1 s."""

    def __init__(self, parameters: list[Tensor]) -> None:
        self._parameters = parameters
        self._means = [torch.zeros_like(tensor) for tensor in parameters]
        self._squares = [torch.zeros_like(tensor) for tensor in parameters]
        self._counts = [tensor.new_zeros(()) for tensor in parameters]

    def step(self, loss: Tensor, rate: float, skip: Tensor | None = None) -> None:
        """Where `skip` is 1, which only the device need know, nothing changes."""
        gradients = [gradient.contiguous() for gradient in torch.autograd.grad(loss, self._parameters)]
        adam(
            self._parameters,
            gradients,
            self._means,
            self._squares,
            [],
            self._counts,
            fused=True,
            found_inf=skip,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=rate,
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )


def unit_rows(values: Tensor) -> Tensor:
    """Rows of length 1. A row of zeros stays zero and gets no gradient."""
    lengths = torch.linalg.vector_norm(values, dim=1, keepdim=True)
    return values * ((lengths > SHORTEST_LENGTH) / lengths.clamp(min=SHORTEST_LENGTH))


def correlation_loss(profiles: Tensor, dissimilarities: Tensor) -> Tensor:
    """The paper's loss: the mean squared difference between one minus the profiles' products and the target."""
    fixed = profiles.detach()
    errors = torch.addmm(dissimilarities - 1, fixed, fixed.T)
    # The errors are symmetric, so the gradient takes one product where autograd would take two.
    gradient = errors @ fixed * (4 / errors.numel())
    return errors.square().mean() + ((profiles - fixed) * gradient).sum()


def check_finite(embedding: Tensor, learning_rate: float) -> None:
    if not embedding.isfinite().all():
        raise InputError(f"Training diverged with learning_rate={learning_rate:g}. Try a smaller one.")
