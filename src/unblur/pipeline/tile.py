"""Restoring one tile, from the image's units to the image's units."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unblur.core.arrays import Array, cast_values, measure_clipped_flux, to_float
from unblur.core.colour import is_grey_rgb
from unblur.core.devices import isolate_torch_state, select_device
from unblur.core.fourier import NETWORK_STRIDE
from unblur.core.options import RestoreOptions
from unblur.core.planes import Plane
from unblur.core.resampling import enlarge_image
from unblur.estimation.parameters import ImageParameters
from unblur.estimation.photons import find_saturation_level
from unblur.operators.problem import build_problem
from unblur.pipeline.reduction import reduce_tile
from unblur.pipeline.tiling import Span, Tile, blend_tile, get_overlap, plan_tiles
from unblur.priors.checkpoint import TEACHER_PATH
from unblur.priors.loading import load_prior
from unblur.solvers.camera_noise import CAMERA_DENOISER_PATH
from unblur.solvers.registry import SolverConfig, build_solver

SEED_STRIDE = 100_003  # between tiles, so that consecutive user seeds share no noise
MAX_SILENT_CLIPPED_FLUX = 0.01


@dataclass(frozen=True)
class TileResult:
    """C×H×W arrays over the region that ``tile`` reads."""

    tile: Tile
    source: Plane
    values: Array  # floats
    uncertainty: Array | None
    preserved: Array

    def write_into(self, image: Array, uncertainty: Array | None, origin: Sequence[int]) -> None:
        """Blend into blocks of the outputs that start at ``origin``, after the preceding tiles."""
        source, target, weights = get_overlap(self.tile, origin, image.shape[1:])
        block, original, nodata = image[target], self.source.pixels[source], self.source.nodata
        preserved = self.preserved[source]
        blend_tile(block, self.values[source], weights)
        if nodata is not None and block.dtype.kind in "iu":  # a valid pixel must not become nodata
            block[(block == nodata) & (original > nodata)] += 1
            block[(block == nodata) & (original < nodata)] -= 1
        block[preserved] = cast_values(original[preserved], block.dtype)
        if uncertainty is not None and self.uncertainty is not None:
            blend_tile(uncertainty[target], self.uncertainty[source] * ~preserved, weights)

    def measure_clipped_flux(self, dtype: np.dtype[Any]) -> tuple[float, float]:
        """The flux that ``dtype`` cannot hold, and the total flux, where the tile writes."""
        origin, shape = zip(*((s.write.start, len(s.write)) for s in self.tile), strict=True)
        source = get_overlap(self.tile, origin, shape)[0]
        return measure_clipped_flux(self.values[source] * ~self.preserved[source], dtype)


@dataclass(frozen=True)
class TileRestorer:
    """Restores the tiles of one plane. It is pickled for Dask, and holds no pixels."""

    parameters: ImageParameters
    options: RestoreOptions
    psf_weights: Tensor | None = None  # K×H×W over the tile, if parameters.psf holds K PSFs

    def plan_tiles(self, plane: Plane) -> list[list[Span]]:
        alignment = math.lcm(NETWORK_STRIDE, self.options.average or 1)
        periodic = self.options.boundary == "periodic"
        psf_shape, reduction = self.parameters.psf.shape, self.parameters.reduction
        return plan_tiles(plane.shape, psf_shape, alignment, periodic, reduction)

    @isolate_torch_state()
    def restore_tile(
        self, source: Plane, tile: Tile, tile_number: int, progress: Callable[[float], object]
    ) -> TileResult:
        """Restore the pixels that ``tile`` reads. ``tile_number`` is unique within the image."""
        is_complete = len(source.arrays) == 1 and source.nodata is None
        if self.parameters.is_clean and is_complete and source.pixels.dtype.kind != "f":
            missing = preserved = np.zeros(source.pixels.shape, bool)  # nothing can need inpainting
        else:
            missing, preserved = source.classify_pixels()
        values = torch.from_numpy(to_float(source.pixels))[None]
        is_missing, normalization = torch.from_numpy(missing)[None], self.parameters.normalization
        valid = values[~is_missing] if missing.any() else values
        if not valid.numel():  # nothing to inpaint from; masked values must still not survive
            image = values.masked_fill(values.isfinite(), normalization.offset)
            std = torch.zeros(())
        elif self.parameters.is_clean and not (missing & ~preserved).any():
            image, std = values, torch.tensor(self.parameters.noise)
        elif valid.amin() == valid.amax() and not self.options.average:
            image, std = valid.amax(), torch.zeros(())
        else:
            if self.parameters.is_grey and is_grey_rgb(values):
                values, is_missing = values[:, :1], is_missing.any(1, keepdim=True)
            periodic = self.options.boundary == "periodic" and all(s.read == s.write for s in tile)
            white_level = normalization.find_white_level(valid)
            if self.parameters.photon_noise is not None:
                white_level = white_level or find_saturation_level(
                    normalization.normalize_values(valid)
                )
            elif white_level is not None:
                white_level -= self.parameters.clipping_margin
            y, variance = normalization.normalize_values(values), None
            if source.variance is not None:
                measured = to_float(source.variance[None, : y.shape[1]])
                variance = (torch.from_numpy(measured).double() / normalization.span**2).float()
            shape, solver = y.shape[2:], self
            if self.parameters.reduction > 1:
                y, is_missing, parameters, weights = reduce_tile(
                    y, is_missing, self.parameters, self.psf_weights
                )
                solver = TileRestorer(parameters, self.options, weights)
            x, std = solver._solve(
                y, variance, is_missing, white_level, periodic, tile_number, progress
            )
            x = x if solver is self else enlarge_image(x, shape)
            image, std = normalization.denormalize_values(x, values.dtype), std * normalization.span
        progress(1.0)
        restored, uncertainty = (t.expand(1, *missing.shape)[0].numpy() for t in (image, std))
        return TileResult(tile, source, restored, uncertainty, preserved)

    def _solve(
        self,
        y: Tensor,
        variance: Tensor | None,
        missing: Tensor,
        white_level: float | None,
        periodic: bool,
        tile_number: int,
        progress: Callable[[float], object],
    ) -> tuple[Tensor, Tensor]:
        """The normalized estimate and its uncertainty, on the CPU."""
        parameters, options = self.parameters, self.options
        device = select_device(options.device)
        problem = build_problem(
            y.to(device),
            parameters.psf.to(device),
            parameters.noise_levels,
            gamma=parameters.gamma,
            periodic=periodic,
            missing=missing.to(device),
            block_size=options.average,
            white_level=white_level,
            psf_weights=None if self.psf_weights is None else self.psf_weights.to(device),
        )
        if options.levels is not None:
            white = parameters.normalization.nominal_white or 1.0
            options = replace(options, levels=[level * white for level in options.levels])
        is_camera_noise = parameters.uses_camera_denoiser and not missing.any()
        prior = TEACHER_PATH if parameters.uses_teacher else options.prior
        config = SolverConfig(
            options,
            load_prior(prior, options.method, device),
            float(problem.sigma),
            parameters.photon_noise,
            torch.Generator().manual_seed(options.seed + SEED_STRIDE * tile_number),
            None if variance is None else variance.to(device),
            load_prior(CAMERA_DENOISER_PATH, "auto", device) if is_camera_noise else None,
        )
        solver = build_solver(config)
        for step, estimate in enumerate(solver.iterate(problem), 1):  # noqa: B007
            if step < solver.step_count:
                progress(step / solver.step_count)
        std = estimate.uncertainty
        std = torch.zeros(()) if std is None else problem.canvas.crop(std).cpu()
        return problem.canvas.crop(estimate.image).cpu(), std


def report_clipped_flux(clipped: float, total: float, dtype: np.dtype[Any], gamma: float) -> float:
    """The clipped fraction of the flux. Warns if it is significant and the data are linear."""
    fraction = clipped / total if total else 0.0
    if fraction > MAX_SILENT_CLIPPED_FLUX and gamma == 1:
        message = f"{fraction:.1%} of the restored flux is clipped to {dtype}; use dtype=float32"
        warnings.warn(message, stacklevel=2)
    return fraction
