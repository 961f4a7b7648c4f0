"""Training the likelihood of blur paths by contrastive classification (van den Oord et al. 2018).

python -m unblur.training.path_likelihood PHOTOS MINUTES
"""

import sys
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor

from unblur.core.devices import select_device
from unblur.core.fourier import fft, get_plane_shape, get_radial_frequency, ifft
from unblur.estimation.blind.path_network import PATCH_SIZE, WEIGHTS_PATH, PathNetwork
from unblur.estimation.blind.trajectory import HARMONIC_COUNT, get_time_basis
from unblur.training.camera import add_sensor_noise, encode_photo
from unblur.training.crops import CropSampler
from unblur.training.dataset import find_training_images, read_planes
from unblur.training.randomness import BatchRandom
from unblur.training.synthetic import generate_images
from unblur.training.trainer import Inputs, Trainer, Warmup

CROP_SIZE, POSE_COUNT = 112, 32
MIN_AMPLITUDE, MAX_AMPLITUDE = 1.2, 11  # pixels, of a path's coefficients
MAX_ROLL = 0.04  # radians
CANDIDATE_COUNT = 12  # similar paths, of which the first blurs the patch
BATCH_SIZES = {"cpu": 24, "cuda": 384}
RATE, DECAY_FRACTION = 3e-3, 0.7


def draw_curves(random: BatchRandom, shape: tuple[int, int]) -> Tensor:
    """N×shape×HARMONIC_COUNT coefficients, of unit norm over the last two axes."""
    order = torch.arange(1, HARMONIC_COUNT + 1, device=random.device)
    coefficients = random.draw_normal((*shape, HARMONIC_COUNT))
    coefficients = coefficients / order ** random.draw_uniform(1, 2.8)
    return F.normalize(coefficients.flatten(2), dim=2).view_as(coefficients)


def simulate_patches(sampler: CropSampler, random: BatchRandom) -> Inputs:
    """Patches, and for each its CANDIDATE_COUNT×2×POSE_COUNT paths.

    The paths are exchangeable, so only the patch shows which is the true one.
    """
    basis = get_time_basis(POSE_COUNT).to(random.device)
    amplitude = random.draw_uniform(MIN_AMPLITUDE**0.5, MAX_AMPLITUDE**0.5) ** 2
    offsets = draw_curves(random, (CANDIDATE_COUNT, 2)) * random.draw_log_uniform(0.15, 0.8)
    signs = random.draw_normal((CANDIDATE_COUNT, 1, 1)).sign()
    paths = signs * (amplitude * draw_curves(random, (1, 2)) + amplitude**0.5 * offsets) @ basis
    angles = MAX_ROLL * random.draw_uniform() ** 1.5 * draw_curves(random, (1, 1)) @ basis

    exponent = random.draw_uniform(1.4, 3).clamp(max=2.2)
    scene = sampler.draw_crops(random, CROP_SIZE, 0.5) ** exponent
    scene = scene.mean(1, keepdim=True) * random.draw_log_uniform(0.3, 2).clamp(max=1.3)
    # The lens's variance. A negative one undoes the smoothing of bilinear interpolation.
    variance, shape = 1.4 * random.draw_uniform() ** 3 - 0.15, get_plane_shape(scene)
    frequency = get_radial_frequency(shape, random.device)
    scene = ifft(fft(scene) * (-2 * variance * (torch.pi * frequency) ** 2).exp(), shape)
    blurred = apply_poses(scene, paths[:, 0], angles[:, 0, 0]).clamp(min=0).expand(-1, 3, -1, -1)
    noisy = add_sensor_noise(blurred, random.draw_flags(0.1), random.draw_flags(0.02), random)
    y = encode_photo(noisy, exponent, random).square().mean(1, keepdim=True).sqrt()
    return {"y": y * random.draw_uniform(0.95, 1.2), "paths": paths}


def apply_poses(scene: Tensor, path: Tensor, angles: Tensor) -> Tensor:
    """The central patch of the mean of ``scene`` over N×2×T shifts and N×T small rotations."""
    offsets = (torch.arange(PATCH_SIZE, device=scene.device) - (PATCH_SIZE - 1) / 2) * 2 / CROP_SIZE
    points = F.pad(torch.cartesian_prod(offsets, offsets), (0, 1), value=2 / CROP_SIZE)
    (down, right), ones = path.unbind(1), torch.ones_like(angles)
    matrices = torch.stack([angles, ones, ones, -angles, -right, -down], 2).unflatten(2, (3, 2))
    samples = F.grid_sample(scene, points @ matrices, "bilinear", "border", align_corners=False)
    return samples.mean(2).view(-1, 1, PATCH_SIZE, PATCH_SIZE)


class PathTrainer(Trainer[PathNetwork]):
    task_cycle = ("paths",)
    cuda_warmup = Warmup(20, 100)

    def __init__(self, network: PathNetwork, sampler: CropSampler, random: BatchRandom) -> None:
        super().__init__(network)
        self.sampler, self.random = sampler, random

    def draw_inputs(self, task: str) -> Inputs:
        return simulate_patches(self.sampler, self.random)

    def compute_gradients(self, task: str, inputs: Inputs) -> None:
        """Each patch picks its path among the similar ones, and among the other patches' paths."""
        patches = self.network.embed_patches(inputs["y"])
        paths = self.network.embed_paths(inputs["paths"])
        similar = (paths @ patches[..., None])[..., 0].log_softmax(1)[:, 0]
        loss = -(similar + (patches @ paths[:, 0].T).log_softmax(1).diagonal()).mean()
        self.loss.copy_(loss.detach())
        self.optimizer.compute_gradient(loss)


def train_network(sampler: CropSampler, seconds: float, output: Path) -> Iterator[float]:
    """Yield each step's loss, and finally write the weights to ``output``."""
    device = sampler.pixels.device
    network = PathNetwork().to(device).to(memory_format=torch.channels_last)
    random = BatchRandom(torch.Generator(device).manual_seed(0), BATCH_SIZES[device.type])
    with closing(PathTrainer(network, sampler, random)) as trainer:
        trainer.prepare_tasks()
        deadline = time.monotonic() + seconds
        while (remaining := deadline - time.monotonic()) > 0:
            yield trainer.run_step(RATE * min(1, remaining / seconds / DECAY_FRACTION))
        trainer.export_weights()
    save_file({name: w.half().contiguous() for name, w in network.state_dict().items()}, output)


def main(photo_directory: Path, minutes: float) -> None:
    torch.manual_seed(0)
    photos = read_planes(find_training_images(photo_directory, photo_directory / "validation"))
    sampler = CropSampler(photos, generate_images(200, 0), CROP_SIZE, select_device())
    for step, loss in enumerate(train_network(sampler, 60 * minutes, WEIGHTS_PATH)):
        if step % 500 == 0:
            print(f"step {step}: loss {loss:.3f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]))
