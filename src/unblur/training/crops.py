"""Random, augmented training crops, cut on the device that trains."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unblur.core.arrays import Array
from unblur.core.filters import compute_local_mean
from unblur.training.randomness import BatchRandom
from unblur.training.synthetic import SPECIMEN_STRIDE

SCALES = (0.85, 0.7, 0.58, 0.48)  # downscaled copies are sharper and less noisy than originals
SYNTHETIC_WEIGHT = 0.16  # of all generated images, relative to all photographs
SPECIMEN_WEIGHT = 80  # the extra weight of generated specimens where they are preferred
CANDIDATES_PER_CROP = 4


class CropSampler:
    """Holds all images in one flat float16 tensor, so that a batch is a single gather.

    Parameters
    ----------
    photos
        H×W×C images in [0, 1]. Those under ``min_size`` pixels a side are mirrored to that size.
    synthetic_images
        The result of ``generate_images``.
    """

    def __init__(
        self,
        photos: Iterable[Array],
        synthetic_images: Sequence[Array],
        min_size: int,
        device: torch.device,
    ) -> None:
        rng = np.random.default_rng(0)
        copies = [
            copy
            for photo in photos
            for copy in _iterate_scales(_to_tensor(photo, min_size, device), min_size, rng)
        ]
        images = [image for image, _ in copies]
        images += [_to_tensor(image, 1, device).half() for image in synthetic_images]
        weights = torch.tensor([weight for _, weight in copies])
        count = len(synthetic_images)
        extra = torch.ones(count) * SYNTHETIC_WEIGHT * weights.sum() / max(count, 1)
        boost = 1 + SPECIMEN_WEIGHT * (torch.arange(count) % SPECIMEN_STRIDE == 0)
        self.weights = torch.cat([weights, extra]).to(device)
        self.specimen_weights = torch.cat([weights, extra * boost]).to(device)
        self.sizes = torch.tensor([image.shape[2:] for image in images], device=device)
        self.offsets = self.sizes.prod(1).cumsum(0) - self.sizes.prod(1)
        self.pixels = torch.cat([image[0].permute(1, 2, 0).flatten(0, 1) for image in images])

    def draw_crops(
        self,
        random: BatchRandom,
        size: int,
        energy_exponent: float = 1.25,
        prefer_specimens: bool = False,
    ) -> Tensor:
        """N×3×size×size crops, with probabilities of ``RMS gradient ** energy_exponent``."""
        candidates = replace(random, count=CANDIDATES_PER_CROP * random.count)
        weights = self.specimen_weights if prefer_specimens else self.weights
        source = candidates.draw_indices(weights * (self.sizes.amin(1) >= size))
        corner = (candidates.draw_uniform(shape=(2,)) * (self.sizes[source] - size + 1)).long()
        steps = torch.arange(size, device=random.device)
        steps = torch.where(candidates.draw_uniform(shape=(2, 1)) < 0.5, steps.flip(0), steps)
        rows, columns = (corner[..., None] + steps).unbind(1)
        rows = self.offsets[source, None] + rows * self.sizes[source, 1:]
        preview = self.pixels[rows[:, ::3, None] + columns[:, None, ::3], 1].float()
        energy = torch.add(*(preview.diff(dim=axis).square().mean((1, 2)) for axis in (1, 2)))
        chosen = random.draw_indices(energy.sqrt().clamp(0.015, 0.22) ** energy_exponent, False)
        crops = self.pixels[rows[chosen, :, None] + columns[chosen, None, :]]
        return _augment_crops(crops.permute(0, 3, 1, 2).float().contiguous().clamp(0, 1), random)


def _augment_crops(crops: Tensor, random: BatchRandom) -> Tensor:
    """Vary the channel order, saturation, sharpness, tone curve and white balance."""
    crops = torch.where(random.draw_flags(0.12), crops.flip(1), crops)
    crops = torch.where(random.draw_flags(0.06), crops.roll(1, 1), crops)
    luminance = crops.mean(1, keepdim=True)
    crops = luminance + (crops - luminance) * random.draw_uniform(0.75, 1.35)
    high_pass = crops - compute_local_mean(crops, 3)
    crops = crops + high_pass * random.draw_flags(0.15) * random.draw_uniform(0, 0.5)
    crops = crops.clamp(0, 1) ** (0.12 * random.draw_normal()).exp()
    gain = random.draw_uniform(0.8, 1.15) * random.draw_uniform(0.95, 1.05, (3, 1, 1))
    return (crops * gain).clamp(0, 1)


def _to_tensor(image: Array, min_size: int, device: torch.device) -> Tensor:
    tensor = torch.as_tensor(image).to(device).float().permute(2, 0, 1).expand(1, 3, -1, -1)
    for axis in (2, 3):
        while tensor.shape[axis] < min_size:
            tensor = torch.cat([tensor, tensor.flip(axis)], axis)
    return tensor


def _iterate_scales(
    image: Tensor, min_size: int, rng: np.random.Generator
) -> Iterator[tuple[Tensor, float]]:
    """``image`` and its downscaled copies, each with its sampling weight."""
    area_weight = image[0, 0].numel() ** 0.5 / 512
    yield image.half(), 0.9 * area_weight
    for scale in SCALES:
        size = [max(min_size, round(n * scale * rng.uniform(0.93, 1.07))) for n in image.shape[2:]]
        downscaled = F.interpolate(image, size, mode="bicubic", antialias=True)
        yield downscaled.half(), 0.45 * scale * area_weight
