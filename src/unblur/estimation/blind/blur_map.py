"""The size, direction and family of the blur in each part of an image."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from unblur.estimation.blind.features import (
    CELL_SIZE,
    compute_cell_statistics,
    compute_detail_planes,
    compute_local_rms,
)
from unblur.estimation.blind.networks import FAMILIES, load_networks
from unblur.estimation.blind.pyramid import PyramidLevel

MAX_DETAIL = 0.04  # stronger edges, such as those of lamps, count no more
BORDER_CELL_COUNT = 2  # a border around a scan or a screenshot is sharp under any blur


@dataclass(frozen=True)
class BlurMap:
    """Values for each cell of ``CELL_SIZE`` pixels; the last two axes are rows and columns."""

    moments: Tensor  # three values; see ``to_principal_axes``
    error: Tensor  # their expected absolute error
    families: Tensor  # the probability of each of ``FAMILIES``
    detail: Tensor  # the RMS contrast of fine structure, and 0 where pixels are missing

    @classmethod
    def estimate(cls, level: PyramidLevel) -> "BlurMap":
        output = load_networks()["map"](*compute_map_inputs(level.y))[0]
        return cls(output[:3], (output[3] - 2).exp(), output[4:].softmax(0), measure_detail(level))

    @property
    def blurred_probability(self) -> Tensor:
        return 1 - self.families[0]

    @property
    def weight(self) -> Tensor:
        """How much each cell's estimate counts."""
        return self.detail / (self.error + 0.02)

    def measure_sharp_fraction(self, min_probability: float) -> float:
        """The fraction of the image's detail that lies in sharp cells."""
        interior = (slice(BORDER_CELL_COUNT, -BORDER_CELL_COUNT),) * 2
        detail, is_sharp = self.detail[interior], self.families[0][interior] > min_probability
        return float((detail * is_sharp).sum() / (detail.sum() + 1e-12))

    def measure_motion_probability(self, mask: Tensor | float = 1.0) -> float:
        """Of straight motion or shake, within ``mask``."""
        return float(self.average(self.families, mask)[FAMILIES.index("motion") :].sum())

    def average(self, values: Tensor, mask: Tensor | float = 1.0) -> Tensor:
        """The weighted mean of …×rows×columns ``values`` within ``mask``."""
        weight = self.weight * mask + 1e-12
        return (values * weight).sum((-2, -1)) / weight.sum()


def measure_detail(level: PyramidLevel) -> Tensor:
    detail = compute_detail_planes(level.y)[1] * level.observed_mask
    return F.avg_pool2d(detail**2, CELL_SIZE, ceil_mode=True)[0, 0].sqrt().clamp(max=MAX_DETAIL)


def compute_map_inputs(y: Tensor) -> tuple[Tensor, Tensor]:
    """Detail at two scales relative to its local strength, since blur leaves little; and ``y``."""
    fine, medium = compute_detail_planes(y)
    scale = compute_local_rms(medium) + 0.004
    planes = [3 * fine / scale, medium / scale, 3 * y.clamp(0, 1.2) - 1.3]
    return torch.cat(planes, 1), compute_cell_statistics(y)


def to_principal_axes(moments: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A PSF's minor and major standard deviation, and its angle anticlockwise in radians.

    ``moments`` are the mean of ``log(1 + sigma)`` over the two axes, and their half difference
    times the cosine and the sine of twice the angle.
    """
    mean, cosine, sine = moments
    difference = torch.hypot(cosine, sine)
    minor, major = ((mean + sign * difference).expm1().clamp(min=0) for sign in (-1, 1))
    return minor, major, torch.atan2(sine, cosine) / 2
