"""Training examples for the gamma classifier: small patches, blurred under either gamma."""

import torch
from torch import Tensor

from unblur.core.gamma import CAMERA_GAMMA
from unblur.estimation.gamma import PATCH_SIZE, compute_gamma_inputs
from unblur.operators.problem import build_problem
from unblur.training import degradations
from unblur.training.batches import Simulator
from unblur.training.camera import add_sensor_noise, encode_photo
from unblur.training.randomness import BatchRandom

MAX_PSF_RADIUS = 23  # longer PSFs would wrap around a patch


def select_short_psfs(psf_bank: Tensor) -> Tensor:
    """The entries of ``psf_bank`` that blur at all, and that fit a patch."""
    margin = psf_bank.shape[2] // 2 - MAX_PSF_RADIUS
    inner_sums = psf_bank[:, :, margin:-margin, margin:-margin].float().sum((2, 3))
    return psf_bank[(inner_sums.amin(1) > 0.99) & (psf_bank[:, 0].count_nonzero((1, 2)) > 1)]


def simulate_gamma_examples(
    simulator: Simulator, is_camera: bool, channel: int, random: BatchRandom
) -> tuple[Tensor, Tensor]:
    """The classifier's inputs for one ``channel``, and whether each blur was in linear light."""
    never, is_linear_light = random.draw_flags(0), random.draw_flags(0.5)
    scene = simulator.sampler.draw_crops(random, PATCH_SIZE, 2.0) * random.draw_uniform(0.9, 1.15)
    gamma = torch.where(is_linear_light, CAMERA_GAMMA, 1.0)
    is_wrong = random.draw_flags(0.45 if is_camera else 0.05)
    psf, true_psfs = simulator.draw_psfs(never, never, is_wrong, random)
    if is_camera:
        night = degradations.simulate_night(scene, gamma, never, random) ** (1 / gamma)
        scene = torch.where(random.draw_flags(0.1), night, scene)
    blurred = degradations.apply_psf(scene**gamma, true_psfs[:, :1]).clamp(min=0)
    if is_camera:
        sensed = add_sensor_noise(blurred, never, random.draw_flags(0.1), random)
        y = encode_photo(sensed, gamma, random)
    else:
        sigma = random.draw_log_uniform(0.002, 0.1)
        y = degradations.add_white_noise(blurred ** (1 / gamma), sigma, never, random)
    error = degradations.compute_model_error(y, scene, psf, gamma, never | is_camera)
    estimated_sigma = error.std((1, 2, 3))[:, None] * random.draw_log_uniform(0.8, 1.5).view(-1, 1)
    problem = build_problem(y[:, channel, None], psf, estimated_sigma, periodic=True)
    return compute_gamma_inputs(problem).half(), is_linear_light.flatten()
