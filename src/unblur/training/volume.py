"""Training the volume prior inside its solver: ``python -m unblur.training.volume``.

The solver runs on generated stacks with the current weights, and each stage's input joins a replay
buffer. The network learns to predict the ground truth from any stage, so no gradient passes through
the iterations.
"""

import argparse
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from safetensors.torch import load_file, save
from torch import Tensor

from unblur.core.fourier import Shape
from unblur.io.atomic import write_atomically
from unblur.priors.volume import (
    CONDITION_COUNT,
    FEATURE_COUNT,
    NetworkInput,
    VolumeNetwork,
    split_blocks,
)
from unblur.solvers.volume import TRAINED_STAGE_COUNT, VolumeSolver
from unblur.training.optimizer import ParameterGroup
from unblur.training.volume_examples import draw_example

# Each stack shape, with the shape of its crops in blocks, and its probability.
SHAPES = (((24, 48, 48), (10, 20, 20), 0.94), ((8, 64, 64), (4, 30, 30), 0.06))
BATCH_SIZE, BUFFER_SIZE, STEPS_PER_STACK = 2, 500, 7
LEARNING_RATE, WARMUP_STEP_COUNT, DECAY_FRACTION = 8e-4, 60, 1.0
BASIS_INTERVAL, LOG_INTERVAL = 40, 250
MAX_GRADIENT_NORM = 2.0


@torch.no_grad()
def generate_stages(rng: Generator, network: VolumeNetwork, shape: Shape) -> Iterator[Tensor]:
    """For each stage on a random stack, the network's input and the truth as one C×Z×Y×X tensor."""
    problem, expected = draw_example(rng, shape)
    solver = VolumeSolver(problem)
    deque(solver.iterate_warmup(), 0)
    for stage in range(TRAINED_STAGE_COUNT):
        previous = solver.estimate.clone()
        deque(solver.iterate_data_steps(), 0)
        inputs = solver.encode_stage(previous)
        yield torch.cat([split_blocks(solver.mirror_volume(expected)), *vars(inputs).values()], 1)[
            0
        ]
        if stage < TRAINED_STAGE_COUNT - 1:
            solver.finish_stage(network(inputs))


def augment_stage(rng: Generator, stage: Tensor, crop_shape: Shape) -> Tensor:
    """A random crop, mirrored and transposed along with the voxels inside its blocks."""
    for axis, length in enumerate(crop_shape, 1):
        stage = stage.narrow(axis, int(rng.integers(stage.shape[axis] - length + 1)), length)
    order = torch.arange(8 * (1 + FEATURE_COUNT)).view(-1, 2, 2, 2)
    axes = [axis for axis in (1, 2, 3) if rng.random() < 0.5]
    stage, order = stage.flip(axes), order.flip(axes)
    if rng.random() < 0.5:
        stage, order = stage.mT, order.mT
    return torch.cat([stage[order.flatten()], stage[order.numel() :]])


def compute_loss(network: VolumeNetwork, batch: Tensor) -> Tensor:
    """The logarithms of the squared error and of the I-divergence, which weights dim regions.

    Both are minimized by the posterior mean, so neither biases the flux.
    """
    batch = batch.contiguous(memory_format=torch.channels_last_3d)
    expected, *inputs = batch.split([8, 8 * FEATURE_COUNT, CONDITION_COUNT, 1], 1)
    x, axes = network(NetworkInput(*inputs)), (1, 2, 3, 4)
    squared_error = (x - expected).square().mean(axes) + 3e-3 * expected.square().mean(axes)
    x, expected = x + 0.02, expected + 0.02
    divergence = (x - expected + expected * (expected / x).log()).mean(axes)
    return torch.mean(0.65 * (squared_error + 0.02).log() + 0.35 * (divergence + 4e-3).log())


def train_network(
    path: Path, cpu_seconds: float, start_path: Path | None = None, seed: int = 0
) -> None:
    """Train for ``cpu_seconds`` of process time, and write the weights to ``path``."""
    torch.manual_seed(seed)
    rng, network = np.random.default_rng(seed), VolumeNetwork()
    if start_path:
        network.load_state_dict(load_file(start_path))
    parameters = list(network.parameters())
    groups = []
    for parameter in parameters:
        column_count = parameter.shape[1] if parameter.ndim > 1 else 1
        values = parameter.detach().reshape(1, len(parameter), column_count, -1).contiguous()
        groups.append(ParameterGroup(values.clone(), torch.zeros_like(values), 1.0))
    buffers = [deque[Tensor](maxlen=round(BUFFER_SIZE * shape[2])) for shape in SHAPES]
    start, step, losses = time.process_time(), 0, []
    while (fraction_complete := (time.process_time() - start) / cpu_seconds) < 1:
        index = rng.choice(len(SHAPES), p=[shape[2] for shape in SHAPES])
        buffer, (shape, crop_shape, _) = buffers[index], SHAPES[index]
        if not buffer or rng.random() < 1 / min(STEPS_PER_STACK, 1 + step / 20):
            buffer.extend(generate_stages(rng, network, shape))
        stages = [buffer[n] for n in rng.integers(len(buffer), size=BATCH_SIZE)]
        batch = torch.stack([augment_stage(rng, stage, crop_shape) for stage in stages])
        loss = compute_loss(network, batch)
        network.zero_grad()
        loss.backward()
        step += 1
        schedule = min(step / WARMUP_STEP_COUNT, 1, (1 - fraction_complete) / DECAY_FRACTION)
        if torch.nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT_NORM).isfinite():
            _update_parameters(parameters, groups, LEARNING_RATE * schedule, step)
            losses.append(loss.item())
        if step % LOG_INTERVAL == 0:
            print(f"step {step}, {fraction_complete:.0%}, loss {np.mean(losses):.3f}", flush=True)
            losses.clear()
            _save_network(network, path)
    _save_network(network, path)


@torch.no_grad()
def _update_parameters(
    parameters: list[torch.nn.Parameter], groups: list[ParameterGroup], rate: float, step: int
) -> None:
    for parameter, group in zip(parameters, groups, strict=True):
        assert parameter.grad is not None
        group.gradient.copy_(parameter.grad.reshape(group.gradient.shape))
        group.apply_step(torch.tensor(rate), beta1=0.95, weight_decay=0.01)
        if step % BASIS_INTERVAL == 10:
            group.set_bases([torch.linalg.eigh(c.double())[1].float() for c in group.covariances])
        parameter.copy_(group.values.view(parameter.shape))


def _save_network(network: VolumeNetwork, path: Path) -> None:
    weights = {name: weight.half().contiguous() for name, weight in network.state_dict().items()}
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(weights))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the safetensors file to write")
    parser.add_argument("--minutes", type=float, default=24, help="of CPU time")
    parser.add_argument("--start", type=Path, help="weights to continue from")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    train_network(arguments.output, 60 * arguments.minutes, arguments.start, arguments.seed)
