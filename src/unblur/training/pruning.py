"""Removing the hidden channels that the others predict best, then distilling, for a faster prior.

python -m unblur.training.pruning PHOTOS PRIOR.safetensors OUTPUT.safetensors EXPANSION MINUTES
"""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from unblur.priors.checkpoint import load_network, save_network
from unblur.priors.layers import ResidualBlock
from unblur.priors.network import UNet, build_network
from unblur.priors.tying import tie_weights
from unblur.solvers.learned_posterior import ErrorPosterior
from unblur.solvers.unrolled import UnrolledSolver
from unblur.training.batches import Simulator
from unblur.training.dataset import find_training_images
from unblur.training.loop import train_prior
from unblur.training.options import TrainingOptions
from unblur.training.randomness import BatchRandom
from unblur.training.reader import build_simulator
from unblur.training.supervised import draw_denoiser_sigma

BATCH_COUNT, BATCH_SIZE, CROP_SIZE = 16, 4, 96
GROUP_SIZE = 4  # tied channels, one for each rotation
KIND_PROBABILITIES = (0.3, 0.05, 0.15, 0.35, 0.07, 0.08)  # lamps use channels that others do not


@torch.no_grad()
def measure_covariances(network: UNet, simulator: Simulator) -> dict[str, Tensor]:
    """The second moments of each block's hidden channels, over all of the network's tasks."""
    covariances: dict[str, Tensor] = {}

    def accumulate(name: str, _: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        hidden = inputs[0].flatten(2).float() / (output.flatten(1).std(1)[:, None, None] + 1e-6)
        covariances[name] = covariances.get(name, 0) + (hidden @ hidden.mT).sum(0).double()

    hooks = [
        module.project.register_forward_hook(partial(accumulate, name))
        for name, module in network.named_modules()
        if isinstance(module, ResidualBlock)
    ]
    random = BatchRandom(torch.Generator().manual_seed(0), BATCH_SIZE)
    for _ in range(BATCH_COUNT):
        batch = simulator.simulate_batch(random, True, KIND_PROBABILITIES)
        problem, sigma = batch.build_problem(masked=True), draw_denoiser_sigma(random)
        *_, estimate = UnrolledSolver(network, batch.is_grey).iterate(problem)
        noise = random.draw_normal(batch.target.shape[1:])
        ErrorPosterior(network, problem, estimate, batch.is_grey).draw_sample(noise[:, :1])
        network(batch.target + sigma * noise, sigma)
    for hook in hooks:
        hook.remove()
    return covariances


def select_channels(weight: Tensor, covariance: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The ``count`` columns of ``weight`` to keep, and their refitted values.

    This is Optimal Brain Surgeon (Hassibi and Stork 1993), on groups of tied channels.
    """
    groups, weight = torch.arange(len(covariance)).view(-1, GROUP_SIZE), weight.double()
    rotations = (groups.roll(turns, 1).flatten() for turns in range(GROUP_SIZE))
    covariance = torch.stack([covariance[r][:, r] for r in rotations]).mean(0)
    ridge = 1e-4 * covariance.diagonal().mean() * torch.eye(len(covariance))
    inverse = (covariance + ridge).inverse()
    while groups.numel() > count:
        columns = weight[:, groups].transpose(0, 1)
        blocks = inverse[groups[:, :, None], groups[:, None]].inverse()
        index = (columns @ blocks * columns).sum((1, 2)).argmin()
        group, groups = groups[index], groups[torch.arange(len(groups)) != index]
        step = blocks[index] @ inverse[group]
        weight, inverse = weight - weight[:, group] @ step, inverse - inverse[:, group] @ step
    return groups.flatten(), weight[:, groups.flatten()].float()


def prune_network(network: UNet, covariances: dict[str, Tensor], expansion: int) -> UNet:
    """A copy of a tied ``network`` with a smaller ``expansion``; see ``NetworkConfig``."""
    weights = {name: weight.clone() for name, weight in network.state_dict().items()}
    for name, covariance in covariances.items():
        projection = weights[f"{name}.project.weight"].flatten(1)
        kept, projection = select_channels(projection, covariance, expansion * len(projection))
        weights[f"{name}.project.weight"] = projection[..., None, None]
        for key in ("expand.weight", "modulation.weight", "modulation.bias"):
            halves = weights[f"{name}.{key}"].unflatten(0, (-1, len(covariance)))  # gain and shift
            weights[f"{name}.{key}"] = halves[:, kept].flatten(0, 1)
    pruned = build_network(replace(network.config, expansion=expansion), tie_weights(weights))
    pruned.is_solver_trained, pruned.step_counts = network.is_solver_trained, network.step_counts
    return pruned


def main(photo_directory: Path, source: Path, target: Path, expansion: int, minutes: float) -> None:
    teacher, held_out = load_network(source, torch.device("cpu")), photo_directory / "validation"
    paths = find_training_images(photo_directory, held_out)
    simulator = replace(build_simulator(paths[::10], 20, 200), crop_size=CROP_SIZE)
    save_network(prune_network(teacher, measure_covariances(teacher, simulator), expansion), target)
    options = TrainingOptions(
        minutes=minutes,
        start=str(target),
        stage="2",
        validation=held_out,
        generated=4000,
        decay=0.85,
    )
    for report in train_prior(photo_directory, target, options, teacher=teacher):
        if report.scores:
            print(f"step {report.step}: {report.scores}")


if __name__ == "__main__":
    main(
        Path(sys.argv[1]),
        Path(sys.argv[2]),
        Path(sys.argv[3]),
        int(sys.argv[4]),
        float(sys.argv[5]),
    )
