"""The likelihood of camera trajectories, given the power spectra of patches across an image."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from unblur.core.fourier import compute_power
from unblur.estimation.blind.path_network import PATCH_SIZE
from unblur.estimation.blind.trajectory import get_time_basis
from unblur.estimation.spectrum import SCENE_EXPONENT, compute_windowed_spectrum

MAX_FREQUENCY, LENS_SIGMA = 0.3, 0.5
SECTOR_COUNT = 8
POSE_COUNT = 14
MIN_OTF_POWER = 0.006
WINDOW_RADIUS, WINDOW_SIGMA = 0.55 * PATCH_SIZE, 0.14 * PATCH_SIZE  # in offset, and in position
SLOPE_FRACTION = 0.5  # of a patch's deviation from the power law, which is put down to its scene
TAIL_EXPONENT = 0.5  # below 1, it allows for the spectral peaks of straight edges


class LocalSpectra:
    """Whittle's likelihood of ``power = scene * (|H|² + floor)`` on patches.

    ``scene`` is a power law whose amplitude is fitted for each patch and direction.
    """

    def __init__(self, patches: Tensor, pose_maps: Tensor, image_shape: tuple[int, int]) -> None:
        """From K×PATCH_SIZE×PATCH_SIZE ``patches`` in linear light, and their K×2×3 maps."""
        self._pose_maps = pose_maps
        self._roll_spread = WINDOW_SIGMA * 2 / math.hypot(*image_shape)
        power = compute_power(compute_windowed_spectrum(patches)) + 1e-12
        noise = power[:, PATCH_SIZE // 3 : -PATCH_SIZE // 3, PATCH_SIZE // 4 :].mean((1, 2))
        limit = int(MAX_FREQUENCY * PATCH_SIZE)
        rows, columns = torch.arange(-limit, limit + 1), torch.arange(limit + 1)
        self._frequencies = fy, fx = rows / PATCH_SIZE, columns / PATCH_SIZE
        radius = torch.hypot(fy[:, None], fx).flatten().clamp(min=0.01)
        self._lens = (-((2 * torch.pi * LENS_SIGMA * radius) ** 2)).exp()
        weight = ((radius > 2 / PATCH_SIZE) & (radius < MAX_FREQUENCY)) / (radius + 0.05)
        weight /= weight.sum()
        sector = (torch.atan2(fy[:, None], fx).flatten() / torch.pi * SECTOR_COUNT).round().long()
        self._sectors = F.one_hot(sector % SECTOR_COUNT) * weight[:, None]
        whitened = power[:, rows, : limit + 1].flatten(1) * radius**SCENE_EXPONENT
        amplitude = whitened[:, (weight > 0) & (radius < 0.05)].median(1).values / math.log(2)
        self._floor = (noise / amplitude)[:, None] * radius**SCENE_EXPONENT + MIN_OTF_POWER
        self._log_whitened, self._log_radius = whitened.log(), radius.log() - radius.log() @ weight
        self._slope_filter = weight * self._log_radius / (weight @ self._log_radius**2)

    def compute_costs(self, coefficients: Tensor, patch_count: int) -> Tensor:
        """For N trajectories, the mean negative log likelihood of the first ``patch_count``."""
        otf_power = self._compute_otf_power(coefficients, self._pose_maps[:patch_count])
        log_model = (otf_power * self._lens + self._floor[:patch_count]).log()
        log_whitened, totals = self._log_whitened[:patch_count], self._sectors.sum(0)
        slope = SLOPE_FRACTION * (log_whitened - log_model) @ self._slope_filter
        log_model = log_model + slope[..., None] * self._log_radius
        ratios = (TAIL_EXPONENT * (log_whitened - log_model)).exp()
        log_amplitudes = (ratios @ self._sectors / totals).log() / TAIL_EXPONENT
        return (log_amplitudes @ totals + log_model @ self._sectors.sum(1)).mean(1)

    def _compute_otf_power(self, coefficients: Tensor, pose_maps: Tensor) -> Tensor:
        """N×K×frequencies. ``|H|²`` sums a cosine for each pair of poses.

        The window damps that cosine, and so does the roll's variation within a patch.
        """
        poses = coefficients @ get_time_basis(POSE_COUNT)
        first, second = torch.triu_indices(POSE_COUNT, POSE_COUNT, 1)
        differences = (poses[..., first] - poses[..., second])[:, None]
        offsets = pose_maps @ differences
        damping = (-offsets.square().sum(2) / WINDOW_RADIUS**2).exp()[..., None]
        spread, factors = self._roll_spread * differences[:, :, 2, :, None], []
        for offset, frequency in zip(offsets.unbind(2), self._frequencies, strict=True):
            phase = 2 * torch.pi * offset[..., None] * frequency
            envelope = (-2 * (torch.pi * spread * frequency) ** 2).exp()
            factors.append((phase.cos() * envelope, phase.sin() * envelope))
        (cos_y, sin_y), (cos_x, sin_x) = factors
        pair_sum = cos_y.mT @ (cos_x * damping) - sin_y.mT @ (sin_x * damping)
        return torch.relu(2 * pair_sum.flatten(2) + POSE_COUNT) / POSE_COUNT**2
