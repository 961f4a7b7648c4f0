"""Restoring the tiles of a plane whose blur varies. Sharp regions are returned unchanged."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np
import torch

from unblur.core.arrays import Array, to_float
from unblur.core.options import RestoreOptions
from unblur.core.planes import Plane, get_bounding_box
from unblur.estimation.parameters import ImageParameters
from unblur.pipeline.tile import TileRestorer, TileResult
from unblur.pipeline.tiling import Span, Tile
from unblur.psf.field import PsfField

MIN_OBSERVED_WEIGHT = 0.3  # below it a pixel is sharp, and would ring if it were deconvolved
CONTEXT_SIZE = 16  # pixels around the blurred ones


@dataclass(frozen=True)
class FieldRestorer:
    """Has the interface of ``TileRestorer``. ``parameters.psf`` is replaced by ``field``."""

    parameters: ImageParameters
    options: RestoreOptions
    field: PsfField

    def plan_tiles(self, plane: Plane) -> list[list[Span]]:
        largest = replace(self.parameters, psf=torch.empty(self.field.psfs.shape[1:]))
        return TileRestorer(largest, self.options).plan_tiles(plane)

    def restore_tile(
        self, source: Plane, tile: Tile, tile_number: int, progress: Callable[[float], object]
    ) -> TileResult:
        """Only the bounding box of the blurred pixels is solved."""
        values = to_float(source.pixels)
        field = self.field.move_origin(*(span.read.start for span in tile))
        psfs, weights = field.compute_weights(source.shape)
        is_blurred, uncertainty = weights.sum(0) > 0, np.zeros_like(values)
        preserved = np.broadcast_to(~is_blurred, values.shape).copy()
        if is_blurred.any():
            window = get_bounding_box(is_blurred, CONTEXT_SIZE, self.options.average or 1)
            crop = (..., *window)
            spans = (replace(s, read=s.read[axis]) for s, axis in zip(tile, window, strict=True))
            blurred = source.map_arrays(itemgetter(crop))
            values[crop], uncertainty[crop], is_invalid = self._restore_crop(
                blurred, tuple(spans), psfs, weights[crop], tile_number, progress
            )
            preserved[crop] |= is_invalid
        progress(1.0)
        return TileResult(tile, source, values, uncertainty, preserved)

    def _restore_crop(
        self,
        source: Plane,
        tile: Tile,
        psfs: Array,
        weights: Array,
        tile_number: int,
        progress: Callable[[float], object],
    ) -> tuple[Array, Array, Array]:
        """The values, their uncertainty, and the mask of pixels to preserve."""
        original, total = to_float(source.pixels), weights.sum(0)
        psf, psf_weights = torch.from_numpy(psfs[0]).float(), None
        if len(psfs) > 1:
            psf = torch.from_numpy(psfs).float()
            psf_weights = torch.from_numpy(weights + np.float32(1e-20) * (total == 0))
            psf_weights /= torch.from_numpy(total) + 1e-20
        restorer = TileRestorer(replace(self.parameters, psf=psf), self.options, psf_weights)
        is_sharp = total < MIN_OBSERVED_WEIGHT
        result = restorer.restore_tile(mask_plane(source, is_sharp), tile, tile_number, progress)
        missing, preserved = source.classify_pixels()
        # Sharp pixels were inpainted, so the blend starts where the observed ones do.
        blend = np.clip((total - MIN_OBSERVED_WEIGHT) / (0.99 - MIN_OBSERVED_WEIGHT), 0, 1)
        values = np.where(missing, result.values, original + blend * (result.values - original))
        return values, blend * (0 if result.uncertainty is None else result.uncertainty), preserved


def mask_plane(plane: Plane, mask: Array) -> Plane:
    """``plane``, with the pixels of an H×W ``mask`` missing too."""
    if not mask.any():
        return plane
    mask = np.broadcast_to(mask, plane.pixels.shape)
    return replace(plane, mask=mask if plane.mask is None else plane.mask | mask)
