"""The parts of training, each against a plain version of itself, and on a device that holds no values."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing import assert_close

import gpucorrect
from gpucorrect.datasets import simulate
from gpucorrect.errors import DeviceError
from gpucorrect.methods.quantnorm.groups import Groups
from gpucorrect.methods.scaeqn import paper
from gpucorrect.methods.scaeqn.batch_term import batch_shifts
from gpucorrect.methods.scaeqn.network import Perceptron, correlation_loss, unit_rows
from gpucorrect.methods.scaeqn.rounds import train_in_rounds
from gpucorrect.methods.scaeqn.safeguards import Safeguards
from gpucorrect.methods.scaeqn.settings import DEFAULTS, Settings
from gpucorrect.methods.scaeqn.targets import SampledQuantNorm
from gpucorrect.methods.scaeqn.tensors import training_device, training_mode

CPU = torch.device("cpu")


def groups_of(*sizes):
    return Groups(
        np.arange(sum(sizes)), np.array(sizes), np.zeros(len(sizes), int), [["a"]] * len(sizes), np.array([True])
    )


def normal(seed, *shape):
    return torch.as_tensor(np.random.default_rng(seed).normal(size=shape), dtype=torch.float32)


def test_the_paper_flavor_is_the_published_recipe_in_plain_torch():
    cells, rng = normal(0, 20, 15).abs(), np.random.default_rng(0)
    target = 1 - torch.corrcoef(normal(1, 20, 40))
    widths = (15, *paper.HIDDEN_WIDTHS, DEFAULTS["paper"].n_latent)
    encoder, decoder = Perceptron(widths, rng, CPU), Perceptron(widths[::-1], rng, CPU)
    assert widths == (15, 128, 64, 12)

    modules = []
    for weights, bias in encoder.layers + decoder.layers:
        linear = torch.nn.utils.skip_init(torch.nn.Linear, *weights.shape)
        linear.load_state_dict({"weight": weights.T, "bias": bias})
        modules += [linear] if len(bias) == 12 else [linear, torch.nn.ReLU()]
    plain = torch.nn.Sequential(*modules)
    optimizer, expected = torch.optim.Adam(plain.parameters(), lr=5e-4), []
    for _ in range(8):
        expected.append(torch.nn.functional.mse_loss(1 - torch.corrcoef(plain(cells)), target))
        optimizer.zero_grad()
        expected[-1].backward()
        optimizer.step()
    with training_mode(CPU):
        losses = paper.descend(encoder, decoder, iter([(cells, target)] * 8), DEFAULTS["paper"])
    assert_close(losses, torch.stack(expected).detach(), rtol=1e-3, atol=0)


@given(st.integers(1, 9), st.integers(0, 99))
def test_dead_outputs_give_a_finite_loss_and_no_gradient(n_dead, seed):
    outputs = normal(seed, 9, 6)
    outputs[:n_dead] = 0
    loss = correlation_loss(unit_rows(outputs.requires_grad_()), torch.full((9, 9), 0.3))
    loss.backward()
    assert loss.isfinite()
    assert outputs.grad.isfinite().all()
    assert not outputs.grad[:n_dead].any()


def test_sampled_maps_give_minibatches_the_values_of_exact_quantnorm():
    adata = simulate(900, 3, n_genes=200, batch_effect=0.8, depth=[500, 1000, 3000])
    adata = adata[np.argsort(adata.obs["batch"].to_numpy(), kind="stable")].copy()
    adata.X = adata.X.log1p().toarray()
    gpucorrect.quantnorm(adata, method="vectorized", reference="batch0")
    profiles = unit_rows(torch.as_tensor(adata.X - adata.X.mean(axis=1, keepdims=True)))
    groups = groups_of(*adata.obs["batch"].value_counts(sort=False))
    maps = SampledQuantNorm(profiles.__getitem__, groups, np.random.default_rng(0), CPU)
    ((cells, _, distances),) = maps.minibatches(1, 256)
    exact = adata.obsp["quantnorm"][np.ix_(cells.numpy(), cells.numpy())]
    raw = 1 - np.corrcoef(adata.X[cells.numpy()])
    assert len(cells.unique()) == 256
    assert np.abs(distances.square().numpy() - exact).mean() < 0.1 * np.abs(raw - exact).mean()


def test_the_batch_term_finds_each_clusters_shift_whatever_the_mix_and_distrusts_an_outlier():
    cluster = torch.as_tensor(np.repeat([0, 1, 2, 3] * 2, [400, 100, 300, 100, 100, 400, 300, 60]))
    effects = torch.tensor([[0.5, 0.0], [0.5, 0.2], [0.4, -0.1], [0.5, 4.0]])
    scores = 3 * normal(0, 4, 2)[cluster] + 0.1 * normal(1, len(cluster), 2)
    scores[900:] += effects[cluster[900:]]
    shifts = batch_shifts(scores, torch.eye(4)[cluster], groups_of(900, 860))
    assert not shifts[:900].any()
    usual = cluster[900:] < 3
    assert_close(shifts[900:][usual], -effects[cluster[900:]][usual], atol=0.03, rtol=0)
    assert shifts[900:][~usual].abs().max() < 0.6


def test_only_unshared_populations_and_levels_are_held_apart():
    clusters = torch.arange(2).repeat_interleave(20)
    before = torch.eye(2)[clusters]

    def closing(shared, levels, factor):
        guards = Safeguards(clusters, levels, torch.ones(40), torch.eye(2), torch.tensor(shared))
        return guards.closing(torch.arange(40), before, factor * before).item()

    assert closing([1.0, 0.0], 0 * clusters, 0.1) > 0.1
    assert closing([1.0, 1.0], clusters, 0.1) > 0.1
    assert closing([1.0, 1.0], 0 * clusters, 0.1) == 0
    assert closing([1.0, 0.0], 0 * clusters, 2) == 0


def test_training_stays_on_its_device_and_reads_nothing_back():
    """Fake tensors hold no values, and refuse to mix devices. A torch without CUDA cannot index fake CUDA ones."""
    device, groups, rng = torch.device("meta"), groups_of(10, 4), np.random.default_rng(0)
    with FakeTensorMode(), torch.no_grad():
        cells = torch.zeros(14, 5, device=device)
        with pytest.raises(RuntimeError, match=r"(?i)device"):
            cells + torch.zeros(5)
        with pytest.raises(RuntimeError):
            cells.sum().item()
        codes = torch.zeros(14, dtype=torch.int64, device=device)
        guards = Safeguards(codes, codes, cells[:, 0], cells, cells[:, 0])
        results = train_in_rounds(cells, cells[:6], groups, guards, 0.1, Settings(4, 2, 0.01), rng)
        networks = Perceptron((5, 4, 3), rng, device), Perceptron((3, 4, 5), rng, device)
        losses = paper.descend(*networks, paper.minibatch_steps(cells, groups, rng), Settings(3, 3, 0.01, 0.1))
    assert {tensor.device for tensor in (*results, losses)} == {device}
    assert losses.shape == (3,)


def test_a_gpu_that_torch_cannot_use_is_an_error_only_if_asked_for(caplog):
    absent = SimpleNamespace(device="cuda:99")
    assert training_device(absent, required=False) == CPU
    assert "Training on the CPU" in caplog.text
    with pytest.raises(DeviceError, match=r"cannot use cuda:99.*device='cpu'"):
        training_device(absent, required=True)


def test_running_out_of_gpu_memory_states_the_need():
    with pytest.raises(DeviceError, match="Tried to allocate 3 GiB"), training_mode(CPU):
        raise torch.OutOfMemoryError("Tried to allocate 3 GiB")
