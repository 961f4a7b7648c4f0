"""A tile's problem on the coarser grid that ``select_reduction`` has chosen."""

import math
from dataclasses import replace

import numpy as np
from torch import Tensor

from unblur.core.filters import interpolate_missing
from unblur.core.resampling import reduce_image, reduce_mask, reduce_noise_levels, reduce_psf
from unblur.estimation.parameters import ImageParameters


def reduce_tile(
    y: Tensor, missing: Tensor, parameters: ImageParameters, psf_weights: Tensor | None
) -> tuple[Tensor, Tensor, ImageParameters, Tensor | None]:
    """The arguments, on a grid that is coarser by ``parameters.reduction``."""
    shape = tuple(math.ceil(length / parameters.reduction) for length in y.shape[2:])
    parameters = replace(
        parameters,
        psf=reduce_psf(parameters.psf, tuple(np.divide(y.shape[2:], shape).tolist())),
        noise_levels=reduce_noise_levels(parameters.noise_levels, parameters.reduction),
    )
    if missing.any():
        y, missing = interpolate_missing(y, missing), reduce_mask(missing, shape) > 0
    else:
        missing = missing[..., : shape[0], : shape[1]]
    psf_weights = None if psf_weights is None else reduce_mask(psf_weights, shape)
    return reduce_image(y, shape, parameters.gamma), missing, parameters, psf_weights
