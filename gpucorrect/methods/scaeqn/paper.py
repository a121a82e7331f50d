"""The published network, loss, optimiser and stopping rule."""

from collections.abc import Iterator
from itertools import islice, repeat

import numpy as np
import torch
from torch import Tensor

from gpucorrect.backends.protocol import Indices
from gpucorrect.matrix import Matrix
from gpucorrect.methods.design import Design
from gpucorrect.methods.quantnorm import QuantNormOptions, normalized_dissimilarities
from gpucorrect.methods.quantnorm.groups import Groups
from gpucorrect.methods.scaeqn.network import Adam, Perceptron, check_finite, correlation_loss, unit_rows
from gpucorrect.methods.scaeqn.settings import Settings, Trained
from gpucorrect.methods.scaeqn.targets import SampledQuantNorm
from gpucorrect.methods.scaeqn.tensors import ROWS_PER_CHUNK, to_array, to_tensor
from gpucorrect.progress import logger, track

HIDDEN_WIDTHS = (128, 64)
MOST_FULL_BATCH_CELLS = 4000
"""More than any data set in the paper. Past it, training is by minibatches of a sample."""
SAMPLED_VALUES = 1 << 26
MINIBATCH_CELLS = 512
STEPS_PER_FIT = 100
GPU_STEPS_PER_CHECK = 50

Step = tuple[Tensor, Tensor]
"""Cells x genes, and the cells' corrected dissimilarities."""


def train_paper(
    matrix: Matrix, genes: Indices | None, design: Design, settings: Settings, device: torch.device, seed: int
) -> Trained:
    backend, rng = matrix.backend, np.random.default_rng(seed)
    matrix, groups = matrix.with_genes(genes), Groups.of(design)
    full_batch = design.n_cells <= MOST_FULL_BATCH_CELLS
    groups = groups.sample(max(SAMPLED_VALUES // matrix.shape[1], MOST_FULL_BATCH_CELLS))
    cells = to_tensor(backend, backend.dense(matrix.take(groups.rows)), device)
    steps: Iterator[Step] = minibatch_steps(cells, groups, rng)
    if full_batch:
        target = normalized_dissimilarities(matrix, groups, QuantNormOptions()).dissimilarities
        steps = repeat((cells, to_tensor(backend, target, device)))

    widths = (matrix.shape[1], *HIDDEN_WIDTHS, settings.n_latent)
    encoder, decoder = Perceptron(widths, rng, device), Perceptron(widths[::-1], rng, device)
    losses = descend(encoder, decoder, steps, settings).cpu().numpy()
    if len(reached := np.flatnonzero(losses < settings.tolerance)):
        losses = losses[: reached[0] + 1]
    else:
        logger.warning("The loss was still %.2g when training stopped at max_steps=%d.", losses[-1], len(losses))

    products = to_tensor(backend, matrix.project(to_array(backend, encoder.layers[0][0])), device)
    latent = torch.cat([encoder.from_first_product(some) for some in products.split(ROWS_PER_CHUNK)])
    check_finite(latent, settings.learning_rate)
    return Trained(to_array(backend, latent), {"total": losses})


def minibatch_steps(cells: Tensor, groups: Groups, rng: np.random.Generator) -> Iterator[Step]:
    while True:
        target = SampledQuantNorm(lambda some: _profiles(cells[some]), groups, rng, cells.device)
        for some, _, distances in target.minibatches(STEPS_PER_FIT, MINIBATCH_CELLS):
            yield cells[some], distances.square_()


def descend(encoder: Perceptron, decoder: Perceptron, steps: Iterator[Step], settings: Settings) -> Tensor:
    """Each step's loss. The weights stay those of the first step whose loss is below the tolerance.

    So that a GPU need not report each loss, it skips the later steps itself, and is asked only now and then.
    """
    optimizer = Adam(encoder.parameters() + decoder.parameters())
    reached = encoder.layers[0][0].new_zeros(())
    losses = []
    for cells, target in track(islice(steps, settings.max_steps), "Training scAEQN", settings.max_steps):
        with torch.enable_grad():
            loss = correlation_loss(_profiles(decoder(encoder(cells)).relu()), target)
        reached = torch.where(loss >= (settings.tolerance or 0), reached, 1)
        optimizer.step(loss, settings.learning_rate, skip=reached)
        losses.append(loss.detach())
        if (reached.is_cpu or len(losses) % GPU_STEPS_PER_CHECK == 0) and reached:
            break
    return torch.stack(losses)


def _profiles(values: Tensor) -> Tensor:
    return unit_rows(values - values.mean(dim=1, keepdim=True))
