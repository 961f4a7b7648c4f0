"""The affine map between an image's own units and the range that priors are trained on."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

HIGHLIGHT_LEVEL = 0.95  # normalized value of the highlights; deblurring raises them slightly
CLIPPING_FRACTION = 0.98  # of full scale; compression leaves clipped areas just below it
MIN_CLIPPED_COUNT, MIN_SATURATED_COUNT = 4, 16  # pixels at a full scale, or at another peak


@dataclass(frozen=True)
class Normalization:
    """``normalized = (value - offset) / span``."""

    offset: float
    span: float

    @classmethod
    def estimate(cls, patches: Tensor, keep_black: bool = False) -> "Normalization":
        """From N×C×H×W values, NaN where missing. With ``keep_black``, the offset is zero."""
        is_valid = patches.isfinite()
        window = (min(4, patches.shape[2]), min(4, patches.shape[3]))  # averages out the noise
        weight = F.avg_pool2d(is_valid.to(patches), window)
        means = (F.avg_pool2d(patches.masked_fill(~is_valid, 0), window) / weight)[weight > 0]
        if not len(means):
            return cls(0.0, 1.0)
        rank = len(means) // 1000
        low, high = (float(means.topk(rank + 1, largest=top)[0][-1]) for top in (False, True))
        high = max(high, low + 0.05 * (float(means.max()) - low))  # sparse bright sources
        # The offset is zero, unless values are negative or on a pedestal above their contrast.
        offset = 0.0 if keep_black else min(low, max(0.0, 2 * low - high))
        return cls(offset, max(high - offset, 0) / HIGHLIGHT_LEVEL or abs(high) or 1.0)

    @property
    def nominal_white(self) -> float | None:
        """The normalized value of 1 or 255, if the image's range is near either."""
        return next((white / self.span for white in (1, 255) if 0.2 < self.span / white < 2), None)

    def normalize_values(self, values: Tensor) -> Tensor:
        return (values - self.offset).div_(self.span).float()

    def denormalize_values(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        return x.to(dtype) * self.span + self.offset

    def find_white_level(self, values: Tensor) -> float | None:
        """The normalized level from which ``values``, in the image's units, count as clipped.

        None unless several values equal a full scale (1, or that of 8 to 16 bits), or counts above
        8 bits accumulate at their peak, as where a sensor saturates below its full scale.
        """
        peak = float(values.nan_to_num(-torch.inf, -torch.inf).amax())
        is_full_scale = peak == 1 or any(
            0.999 * (2**bits - 1) <= peak < 2**bits for bits in range(8, 17, 2)
        )
        threshold, peak_count = CLIPPING_FRACTION * peak, int((values == peak).count_nonzero())
        is_clipped = is_full_scale and peak_count >= MIN_CLIPPED_COUNT
        if not is_clipped and peak > 255 and peak_count >= MIN_SATURATED_COUNT:
            is_clipped = 2 * peak_count > int((values > threshold).sum())
        return (threshold - self.offset) / self.span if is_clipped else None
