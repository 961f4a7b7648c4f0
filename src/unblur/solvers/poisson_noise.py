"""The noise of a linear detector: shot noise and a constant."""

from dataclasses import dataclass

import torch
from torch import Tensor

MIN_VARIANCE_FRACTION = 0.25  # of the sky's, where the image is darker than its sky level


@dataclass(frozen=True)
class PhotonNoise:
    """``variance = sky_variance + slope * (mean - sky_level)``; tensors are 1×C×1×1."""

    sky_level: Tensor
    sky_variance: Tensor
    slope: Tensor  # the reciprocal of the gain
    black_level: float  # the value without light, below which a result has no reason to go

    def compute_variance(self, mean: Tensor, measured: Tensor | None = None) -> Tensor:
        """The variance at ``mean``. A ``measured`` variance replaces it wherever that is positive.

        Weight maps omit the shot noise of sources, so that remains a lower bound.
        """
        sky_level, sky_variance, slope = (
            t.to(mean) for t in (self.sky_level, self.sky_variance, self.slope)
        )
        shot_variance = slope * (mean - sky_level)
        variance = (sky_variance + shot_variance).maximum(MIN_VARIANCE_FRACTION * sky_variance)
        if measured is None:
            return variance
        return torch.where(
            (measured > 0) & measured.isfinite(), measured.maximum(shot_variance), variance
        )
