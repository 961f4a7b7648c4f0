"""Train the two small networks that estimate noise levels and gamma. For maintainers.

python -m unblur.training.reader TRAINING_DIRECTORY VALIDATION_DIRECTORY
"""

import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import islice
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor, nn

from unblur.estimation.gamma import build_gamma_network, compute_log_odds
from unblur.estimation.noise import LEVEL_COUNT, WEIGHTS_PATH, build_noise_network
from unblur.training.batches import Simulator
from unblur.training.crops import CropSampler
from unblur.training.dataset import find_training_images, read_planes
from unblur.training.gamma_examples import select_short_psfs, simulate_gamma_examples
from unblur.training.noise_examples import CROP_SIZES, iterate_examples
from unblur.training.psfs import generate_psf_bank
from unblur.training.randomness import BatchRandom
from unblur.training.synthetic import generate_images

PSF_COUNT, SYNTHETIC_IMAGE_COUNT = 4000, 120
NOISE_EXAMPLE_COUNT, NOISE_STEP_COUNT = 30_000, 24_000
GAMMA_BATCH_COUNT, GAMMA_STEP_COUNT = 1500, 22_000


def build_simulator(paths: Iterable[Path], synthetic_count: int, psf_count: int) -> Simulator:
    size, synthetic_images = max(CROP_SIZES), generate_images(synthetic_count, 1)
    sampler = CropSampler(read_planes(paths), synthetic_images, size, torch.device("cpu"))
    return Simulator(sampler, generate_psf_bank(psf_count, 1), size)


def collect_noise_examples(simulator: Simulator, count: int) -> list[Tensor]:
    examples = islice(iterate_examples(simulator, seed=0), count)
    return [torch.stack(column) for column in zip(*examples, strict=True)]


def collect_gamma_examples(simulator: Simulator, batch_count: int) -> list[Tensor]:
    simulator = replace(simulator, psf_bank=select_short_psfs(simulator.psf_bank))
    random = BatchRandom(torch.Generator().manual_seed(0), 32)
    batches = [
        simulate_gamma_examples(simulator, n % 2 == 1, n % 3, random) for n in range(batch_count)
    ]
    return [torch.cat(column) for column in zip(*batches, strict=True)]


def minimize_loss(
    network: nn.Module, compute_loss: Callable[[int], Tensor], step_count: int, weight_decay: float
) -> None:
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=weight_decay, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, step_count, pct_start=0.15)
    for step in range(step_count):
        optimizer.zero_grad()
        compute_loss(step).backward()  # type: ignore[no-untyped-call,unused-ignore]
        optimizer.step()
        schedule.step()
    network.eval()


def fit_noise_network(features: Tensor, targets: Tensor, step_count: int) -> nn.Module:
    """An absolute-error loss yields exactly white noise where that is likely."""
    network, mean, std = build_noise_network(), features.mean(0), features.std(0) + 1e-3
    features = (features - mean) / std

    def compute_loss(_: int) -> Tensor:
        rows = torch.randint(len(features), (128,))
        output = network(features[rows] + 0.02 * torch.randn(len(rows), len(mean)))
        log_ratio = targets[rows, -1]
        label = (log_ratio > 0).float()
        # Each gamma's levels are used when that gamma is believed, so its examples count most.
        is_believed = torch.stack([1 - label, label], 1).repeat_interleave(LEVEL_COUNT, 1)
        errors = F.smooth_l1_loss(output[:, :-1], targets[rows, :-1], beta=0.02, reduction="none")
        level_loss = (errors * (0.35 + 1.3 * is_believed)).mean()
        # A wrong gamma counts by the amplitude of the error that it adds.
        weight = log_ratio.abs().clamp(max=0.5).sqrt()
        return level_loss + F.binary_cross_entropy_with_logits(output[:, -1], label, weight) / 4

    minimize_loss(network, compute_loss, step_count, weight_decay=0.3)
    weight, bias, *_ = (parameter.data for parameter in network.parameters())
    bias -= weight.div_(std) @ mean  # the saved network takes unstandardized features
    return network


def fit_gamma_network(inputs: Tensor, labels: Tensor, step_count: int) -> nn.Module:
    network = build_gamma_network()
    # Examples are drawn by how much their two restorations differ.
    weights = torch.stack([x[1].float().square().mean().sqrt() for x in inputs])

    def compute_loss(step: int) -> Tensor:
        rows = torch.multinomial(weights, 24, replacement=True)
        x = inputs[rows].float().rot90(step % 4, (2, 3))
        log_odds = compute_log_odds(network, x.flip(3) if step // 4 % 2 else x)
        return F.binary_cross_entropy_with_logits(log_odds, labels[rows].float())

    minimize_loss(network, compute_loss, step_count, weight_decay=0.05)
    return network


def main(training_directory: Path, validation_directory: Path) -> None:
    torch.manual_seed(0)
    paths = find_training_images(training_directory, validation_directory)
    simulator = build_simulator(paths, SYNTHETIC_IMAGE_COUNT, PSF_COUNT)
    features, targets = collect_noise_examples(simulator, NOISE_EXAMPLE_COUNT)
    noise_network = fit_noise_network(features, targets, NOISE_STEP_COUNT)
    inputs, labels = collect_gamma_examples(simulator, GAMMA_BATCH_COUNT)
    gamma_network = fit_gamma_network(inputs, labels, GAMMA_STEP_COUNT)
    networks = nn.ModuleDict({"noise": noise_network, "gamma": gamma_network})
    save_file(networks.state_dict(), WEIGHTS_PATH)

    simulator = build_simulator(find_training_images(validation_directory), 0, PSF_COUNT)
    features, targets = collect_noise_examples(simulator, 1 + NOISE_EXAMPLE_COUNT // 20)
    errors = (noise_network(features).detach() - targets)[:, :-1].abs()
    print("median error of the log levels:", errors.median(0).values)
    inputs, labels = collect_gamma_examples(simulator, 1 + GAMMA_BATCH_COUNT // 50)
    is_correct = (compute_log_odds(gamma_network, inputs.float()) > 0) == labels
    print("accuracy of the gamma on single patches:", float(is_correct.float().mean()))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
