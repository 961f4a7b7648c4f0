"""Training the blind search's two networks.

python -m unblur.training.blur PHOTOS MINUTES
"""

import sys
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor, nn

from unblur.estimation.blind.blur_map import compute_map_inputs
from unblur.estimation.blind.networks import WEIGHTS_PATH, build_networks
from unblur.estimation.blind.scoring import GAIN_SCALE, ScoredMeasurement
from unblur.training.blur_examples import CANVAS_SIZE, BlurExamples, simulate_blur_examples
from unblur.training.crops import CropSampler
from unblur.training.dataset import find_training_images, read_planes
from unblur.training.optimizer import Soap
from unblur.training.randomness import BatchRandom
from unblur.training.synthetic import generate_images

BATCH_SIZE, RATE, DECAY_FRACTION = 12, 1.2e-3, 0.8
WARMUP_STEPS, REFRESH_STEPS, REPORT_STEPS = 60, 25, 250
REPLAY_DELAY = 50  # batches


def compute_losses(networks: nn.ModuleDict, examples: BlurExamples) -> dict[str, Tensor]:
    output = networks["map"](*compute_map_inputs(examples.measurement))
    # A squared error, since under an absolute one the direction stays at its median of zero.
    squared_error = (output[:, :3] - examples.moments).square().mean(1, keepdim=True)
    error, log_scale = squared_error.detach().sqrt(), output[:, 3:4] - 2
    measurement = ScoredMeasurement.from_image(examples.measurement)
    gain, logit = networks["score"](*measurement.compute_inputs(examples.restoration)).split(1, 1)
    is_improved = examples.gain.sigmoid()
    terms = {
        "moments": 6 * (squared_error + 0.1**2).sqrt() + 12 * squared_error,
        "error": 0.5 * ((error + 0.01) * (-log_scale).exp() + log_scale),
        "family": F.cross_entropy(output[:, 4:], examples.families, reduction="none")[:, None],
        "gain": F.smooth_l1_loss(GAIN_SCALE * gain, examples.gain, reduction="none"),
        "improved": F.binary_cross_entropy_with_logits(logit, is_improved, reduction="none"),
    }
    return {name: (term * examples.weight).mean() for name, term in terms.items()}


def stream_examples(sampler: CropSampler, seed: int) -> Iterator[BlurExamples]:
    """Simulating costs as much as learning, so each batch is used again later, transposed."""
    random = BatchRandom(torch.Generator().manual_seed(seed), BATCH_SIZE)
    rng = np.random.default_rng(seed)
    while True:
        batches = []
        for _ in range(REPLAY_DELAY):
            batches.append(simulate_blur_examples(sampler, random, rng))
            yield batches[-1]
        yield from map(BlurExamples.transpose, batches)


def train_networks(
    networks: nn.ModuleDict, sampler: CropSampler, seconds: float, seed: int = 0
) -> Iterator[dict[str, float]]:
    """Train for ``seconds`` of processor time, and yield each step's losses."""
    batches, deadline, step = stream_examples(sampler, seed), time.process_time() + seconds, 0
    networks.to(memory_format=torch.channels_last)
    with closing(Soap(networks, torch.float32, 0.93, 0.02)) as optimizer:
        while (remaining := deadline - time.process_time()) > 0:
            losses = compute_losses(networks, next(batches))
            decay = min(1, remaining / (DECAY_FRACTION * seconds))
            optimizer.rate.fill_(RATE * min(1, max(step - 5, 0) / WARMUP_STEPS) * decay)
            optimizer.compute_gradient(torch.stack(list(losses.values())).sum())
            optimizer.apply_step()
            if step in (2, 4) or step % REFRESH_STEPS == 10:
                optimizer.refresh_bases(blocking=True)
            step += 1
            yield {name: loss.item() for name, loss in losses.items()}


def main(input_directory: str, minutes: str) -> None:
    photos = read_planes(find_training_images(Path(input_directory)))
    sampler = CropSampler(photos, generate_images(300), CANVAS_SIZE, torch.device("cpu"))
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    networks, history = build_networks(), []

    def save_weights() -> None:
        weights = {name: w.half().contiguous() for name, w in networks.state_dict().items()}
        save_file(weights, WEIGHTS_PATH)

    for losses in train_networks(networks, sampler, 60 * float(minutes)):
        history.append(list(losses.values()))
        if len(history) % REPORT_STEPS == 0:
            means = zip(losses, np.mean(history[-REPORT_STEPS:], 0), strict=True)
            print(len(history), *(f"{name} {mean:.3f}" for name, mean in means), flush=True)
            save_weights()
    save_weights()


if __name__ == "__main__":
    main(*sys.argv[1:])
