"""Splitting a volume into tiles under a memory bound, and restoring one of them."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from unblur.core.arrays import Array, to_float
from unblur.core.devices import isolate_torch_state, select_device
from unblur.core.filters import interpolate_missing
from unblur.core.options import RestoreOptions
from unblur.core.planes import Plane
from unblur.estimation.volume_noise import NoiseModel
from unblur.operators.volume import get_grid_shape, measure_psf_radii
from unblur.pipeline.tile import TileResult
from unblur.pipeline.tiling import BLEND_RADIUS, Span, Tile, split_axis
from unblur.pipeline.volume_blocks import classify_voxels, find_clipped_voxels
from unblur.priors.volume import load_volume_network
from unblur.solvers.volume import VolumeProblem, VolumeSolver

MAX_GRID_VOXEL_COUNT = 16_000_000  # of a padded tile, which bounds the solver's memory
TILE_ALIGNMENT = 8
MIN_MARGIN, MAX_MARGIN = 2 * BLEND_RADIUS, 32  # a tile's open borders model what lies beyond
MIN_SLOPE, MIN_INTERCEPT = 5e-5, 1e-6  # of the relative variance: no PSF is more accurate
MIN_CORE_LENGTH = 4 * BLEND_RADIUS


@dataclass(frozen=True)
class VolumeParameters:
    """What the tiles of one volume share."""

    psf: Tensor
    noise_model: NoiseModel
    gamma: float = 1.0
    method: str = "poisson-3d"

    @property
    def noise(self) -> float:
        return self.noise_model.typical_sigma


@dataclass(frozen=True)
class VolumeRestorer:
    """A ``Restorer`` for 1×Z×Y×X arrays."""

    parameters: VolumeParameters
    options: RestoreOptions

    def plan_tiles(self, plane: Plane) -> list[list[Span]]:
        """Split the axis with the longest tiles, relative to its margin, until a tile fits."""
        shape, radii = plane.pixels.shape[1:], measure_psf_radii(self.parameters.psf)
        margins = np.clip(radii, MIN_MARGIN, MAX_MARGIN) // TILE_ALIGNMENT * TILE_ALIGNMENT
        counts, periodic = np.ones(3, int), self.options.boundary == "periodic"
        while True:
            plan = [
                split_axis(length, count, margin, TILE_ALIGNMENT, periodic and count > 1)
                for length, count, margin in zip(
                    shape, counts.tolist(), margins.tolist(), strict=True
                )
            ]
            lengths = [max(len(span.read) for span in spans) for spans in plan]
            grid_shape = get_grid_shape(lengths, radii, (periodic & (counts == 1)).tolist())
            can_split = shape / (counts + 1) >= MIN_CORE_LENGTH
            if math.prod(grid_shape) <= MAX_GRID_VOXEL_COUNT or not can_split.any():
                return plan
            counts[np.argmax(can_split * shape / counts / margins)] += 1

    @isolate_torch_state()
    def restore_tile(
        self, source: Plane, tile: Tile, tile_number: int, progress: Callable[[float], object]
    ) -> TileResult:
        """Restore the voxels that ``tile`` reads."""
        missing, preserved = classify_voxels(source)
        values = to_float(source.pixels[0])
        if missing.all():  # nothing to inpaint from; masked values must still not survive
            values[np.isfinite(values)] = self.parameters.noise_model.black_level
        elif np.ptp(valid := values[~missing]) == 0:
            values[...] = valid[0]
        elif self.parameters.psf.numel() == 1:  # a channel without blur, such as transmitted light
            tensors = (torch.from_numpy(array)[None, None] for array in (values, missing))
            values = interpolate_missing(*tensors)[0, 0].numpy()
        else:
            del valid
            values[missing] = np.nan
            values[...] = self._solve(values, missing, tile, progress)
            values *= self.parameters.noise_model.mean_signal
            values += self.parameters.noise_model.black_level
        progress(1.0)
        return TileResult(tile, source, values[None], None, preserved[None])

    def _solve(
        self, values: Array, missing: Array, tile: Tile, progress: Callable[[float], object]
    ) -> Array:
        """The object above the black level, in units of the mean signal."""
        model, options = self.parameters.noise_model, self.options
        device = select_device(options.device)
        y = torch.from_numpy((values - model.black_level) / model.mean_signal).nan_to_num_(0)
        missing_mask, clipped_mask = (
            torch.from_numpy(mask).to(device) if mask.any() else None
            for mask in (missing, find_clipped_voxels(values))
        )
        problem = VolumeProblem(
            y.to(device, torch.float32),
            self.parameters.psf.to(device),
            slope=options.smooth**2 * max(model.slope / model.mean_signal, MIN_SLOPE),
            intercept=options.smooth**2
            * max(model.intercept / model.mean_signal**2, MIN_INTERCEPT),
            periodic=tuple(options.boundary == "periodic" and s.read == s.write for s in tile),
            missing=missing_mask,
            clipped=clipped_mask,
        )
        solver = VolumeSolver(problem)
        for step, _ in enumerate(solver.iterate(load_volume_network(device))):
            progress(step / solver.max_step_count)
        return solver.estimate.cpu().numpy()
