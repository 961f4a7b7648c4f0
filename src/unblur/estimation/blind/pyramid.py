"""A luminance pyramid with validity masks, and the most informative region of each level."""

from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unblur.core.filters import compute_gradient, compute_local_max, compute_local_mean
from unblur.core.normalization import Normalization
from unblur.core.planes import get_bounding_box
from unblur.estimation.patches import interpolate_patches

SCALE_STEP = 2**0.5  # between levels
MAX_REGION_SIZE = 480
CONTEXT_SIZE = 12  # pixels around a mask
COLOUR_GAMMA, GREY_GAMMA = 2.1, 1.4  # grey images are often linear
MAX_CLIPPED_FRACTION = 0.2  # a larger white area is paper, not highlights


@dataclass(frozen=True)
class PyramidLevel:
    """Normalized luminance at one scale. Tensors are 1×1×H×W, and masks are floats."""

    y: Tensor
    observed_mask: Tensor  # 1 away from missing pixels
    valid_mask: Tensor  # 1 away from missing and clipped pixels
    white_level: float | None = None
    gamma: float = 1.0  # assumed wherever it is not estimated
    scale: float = 1.0  # the size of a pixel, in the image's pixels
    noise_floor: float = 0.0  # of the image's colour channels
    is_gamma_known: bool = False

    @classmethod
    def from_values(cls, values: Tensor, normalization: Normalization) -> "PyramidLevel":
        """From 1×C×H×W ``values`` in the image's units, NaN where missing."""
        channels = normalization.normalize_values(values)
        # Only a mean in about linear light is itself blurred by the PSF, at coloured edges too.
        y = channels.abs().mul_(channels).mean(1, keepdim=True)
        y = y.abs().sqrt_().copysign_(y)
        white_level = normalization.find_white_level(values)
        observed_mask = valid_mask = _exclude_neighbourhood(~y.isfinite())
        if white_level is not None:
            clipped = channels.amax(1, keepdim=True) >= white_level
            if clipped.float().mean() < MAX_CLIPPED_FRACTION:
                valid_mask = observed_mask * _exclude_neighbourhood(clipped)
        gamma = COLOUR_GAMMA if values.shape[1] == 3 else GREY_GAMMA
        return cls(interpolate_patches(y)[0], observed_mask, valid_mask, white_level, gamma)

    @property
    def has_clipped_pixels(self) -> bool:
        return not torch.equal(self.valid_mask, self.observed_mask)

    def downsample(self, factor: float) -> "PyramidLevel":
        if factor <= 1:
            return self
        planes = torch.cat([self.y, self.observed_mask, self.valid_mask])
        y, *masks = F.interpolate(planes, None, 1 / factor, "bicubic", antialias=True).chunk(3)
        observed_mask, valid_mask = ((mask > 0.9).float() for mask in masks)
        scale = self.scale * factor
        return replace(self, y=y, observed_mask=observed_mask, valid_mask=valid_mask, scale=scale)

    def restrict(self, mask: Tensor) -> "PyramidLevel":
        """The bounding box of a boolean H×W ``mask``, in which only its pixels are observed."""
        masked = replace(
            self, observed_mask=self.observed_mask * mask, valid_mask=self.valid_mask * mask
        )
        return masked._crop(*get_bounding_box(mask.numpy(), CONTEXT_SIZE))

    def smooth_unobserved(self) -> "PyramidLevel":
        """Without detail outside ``observed_mask``, which may have another blur."""
        if self.observed_mask.all():
            return self
        weight = (2 * compute_local_mean(self.observed_mask, 9) - 1).clamp(min=0)
        coarse = F.interpolate(self.y, None, 1 / 12, "bilinear", antialias=True)
        return replace(
            self, y=F.interpolate(coarse, self.y.shape[2:], None, "bicubic").lerp(self.y, weight)
        )

    def crop_to_corners(self, size: int = MAX_REGION_SIZE) -> "PyramidLevel":
        """The region with the largest sum of the structure tensor's smaller eigenvalue.

        Edges of a single orientation leave the PSF ambiguous.
        """
        if max(self.y.shape) <= size:
            return self
        y, valid_fraction = F.avg_pool2d(self.y, 4), F.avg_pool2d(self.valid_mask, 4)
        gradient_y, gradient_x = (compute_gradient(y) * valid_fraction.floor())[..., :-1, :-1]
        products = gradient_y**2, gradient_x**2, gradient_y * gradient_x
        yy, xx, xy = (F.avg_pool2d(product, 4, ceil_mode=True) for product in products)
        response = (yy + xx - torch.hypot(yy - xx, 2 * xy)).clamp(min=0).sqrt()
        window = [min(size // 16, n) for n in response.shape[2:]]
        scores = F.avg_pool2d(response, window, 1)[0, 0]
        origin = 16 * np.array(np.unravel_index(int(scores.argmax()), scores.shape))
        starts = np.minimum(origin, np.subtract(self.y.shape[2:], size)).clip(0)
        return self._crop(*(slice(start, start + size) for start in starts))

    def _crop(self, rows: slice, columns: slice) -> "PyramidLevel":
        y, observed_mask, valid_mask = (
            x[..., rows, columns] for x in (self.y, self.observed_mask, self.valid_mask)
        )
        return replace(self, y=y, observed_mask=observed_mask, valid_mask=valid_mask)


def build_pyramid(finest: PyramidLevel, level_count: int) -> list[PyramidLevel]:
    """Levels from fine to coarse, each smaller than the last by ``SCALE_STEP``."""
    levels = [finest, finest.downsample(SCALE_STEP)]
    while len(levels) < level_count:
        levels.append(levels[-2].downsample(2))
    return levels[:level_count]


def _exclude_neighbourhood(mask: Tensor) -> Tensor:
    """0 within two pixels of ``mask``, and 1 elsewhere."""
    return (1 - compute_local_max(mask.byte(), 5)).float()
