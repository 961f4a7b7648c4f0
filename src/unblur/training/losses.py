"""The terms of the training loss. Logarithms make every crop count equally, as in a mean PSNR."""

import torch
import torch.nn.functional as F
from torch import Tensor

from unblur.priors.network import DATA_STD, UNet
from unblur.solvers.learned_posterior import ErrorPosterior
from unblur.training.batches import Batch

BORDER_WIDTH, BORDER_WEIGHT = 3, 0.35  # a border is a larger fraction of a crop than of an image
HIGHLIGHT_WEIGHT = 0.05  # values above the white level are rarely displayed
MAX_STANDARDIZED_ERROR = 8


def compute_pixel_weights(batch: Batch) -> Tensor:
    """N×1×H×W, with a mean of 1 in each crop and 0 in its margins."""
    frame, width = 1 - batch.margin_mask, BORDER_WIDTH
    interior = F.pad(torch.ones_like(frame)[..., width:-width, width:-width], (width,) * 4)
    weight = frame * (BORDER_WEIGHT + (1 - BORDER_WEIGHT) * interior)
    return weight / weight.mean((1, 2, 3), keepdim=True)


def compute_mse(error: Tensor, weight: Tensor | float = 1) -> Tensor:
    """For each crop, N×1×1×1."""
    return (weight * error.square()).mean((1, 2, 3), keepdim=True)


def compute_restoration_error(batch: Batch, image: Tensor) -> Tensor:
    """The target minus ``image``, with the highlights of both compressed."""
    target, image = (
        x.minimum(batch.white_level).lerp(x, HIGHLIGHT_WEIGHT) for x in (batch.target, image)
    )
    return target - image


def compute_solver_loss(mse: Tensor, sigma: Tensor) -> Tensor:
    floor = 1 / (500 * sigma**-0.6 + (2 * sigma) ** -2)  # without it, flat crops dominate
    return (mse + floor).log().mean()


def compute_calibration_loss(error: Tensor, std: Tensor, weight: Tensor) -> Tensor:
    """Minimal where ``std`` is 1.25 times the mean absolute error, as for a Gaussian.

    The Gaussian likelihood itself diverges in training.
    """
    return (weight * (1.25 * (error.abs() + 5e-4) / std + std.log())).mean()


def standardize_error(error: Tensor, std: Tensor) -> Tensor:
    """The luminance of ``error`` in units of ``std``: what ``ErrorPosterior`` models."""
    standardized = error.mean(1, keepdim=True) / std
    return standardized.clamp(-MAX_STANDARDIZED_ERROR, MAX_STANDARDIZED_ERROR)


def compute_sampler_loss(
    posterior: ErrorPosterior, standardized: Tensor, noise: Tensor, level: Tensor, weight: Tensor
) -> Tensor:
    error = posterior.denoise_error(standardized + level * noise, level) - standardized
    return (compute_mse(error, weight) * (1 + level**-2) + 0.03).log().mean()


def compute_denoiser_error(
    network: UNet, target: Tensor, noise: Tensor, sigma: Tensor, is_grey: Tensor
) -> Tensor:
    noise = noise.lerp(noise[:, :1].expand_as(noise), is_grey)
    denoised: Tensor = network(target + sigma * noise, sigma, is_grey)
    return denoised - target


def compute_denoiser_loss(mse: Tensor, sigma: Tensor) -> Tensor:
    scale = (sigma**2 + DATA_STD**2) / (sigma * DATA_STD) ** 2
    return (mse * scale + 0.01).log().mean()
