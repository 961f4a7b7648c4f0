"""PSNR on held-out images. Every evaluation uses the same crops and degradations."""

import torch
from torch import Tensor

from unblur.priors.network import UNet
from unblur.solvers.learned_posterior import ErrorPosterior, predict_error_std
from unblur.solvers.unrolled import UnrolledSolver
from unblur.training.batches import Kind, Simulator
from unblur.training.crops import CropSampler
from unblur.training.losses import compute_mse, compute_pixel_weights, compute_restoration_error
from unblur.training.psfs import generate_psf_bank
from unblur.training.randomness import BatchRandom

CROP_COUNT = 24  # crops for each score
CROP_SIZE = 128
NOISE_LEVELS = (0.02, 0.1, 0.4)
PSFS_PER_CROP, PSF_SEED = 4, 2**32


def _compute_mean_psnr(error: Tensor, weight: Tensor | float = 1) -> float:
    return float(-10 * compute_mse(error, weight).clamp(min=1e-6).log10().mean())


class Validation:
    def __init__(self, sampler: CropSampler, device: torch.device) -> None:
        random = BatchRandom(torch.Generator(device).manual_seed(0), CROP_COUNT)
        psf_bank = generate_psf_bank(PSFS_PER_CROP * CROP_COUNT, PSF_SEED).to(device)
        simulator = Simulator(sampler, psf_bank, CROP_SIZE)
        self.target = sampler.draw_crops(random, CROP_SIZE)
        self.noise = random.draw_normal(self.target.shape[1:])
        self.batches = {
            kind: simulator.simulate_batch(random, True, tuple(float(k == kind) for k in Kind))
            for kind in Kind
        }

    @torch.no_grad()
    def compute_scores(self, network: UNet) -> dict[str, float]:
        """Of the denoiser, and once trained of the solver on each ``Kind`` and of the sampler."""
        scores = {}
        for level in NOISE_LEVELS:
            error = network(self.target + level * self.noise, level) - self.target
            scores[f"noise {level}"] = _compute_mean_psnr(error)
        for kind, batch in self.batches.items() if network.is_solver_trained else ():
            problem, weight = batch.build_problem(masked=True), compute_pixel_weights(batch)
            *_, estimate = UnrolledSolver(network, batch.is_grey).iterate(problem)
            images = {kind.name.lower().replace("_", " "): estimate.image}
            if kind == Kind.PLAIN and network.sampler is not None:
                posterior = ErrorPosterior(network.sampler, problem, estimate, batch.is_grey)
                sample = posterior.draw_sample(self.noise[:, :1])
                images["detail"] = estimate.image + predict_error_std(problem, estimate) * sample
            for name, image in images.items():
                scores[name] = _compute_mean_psnr(compute_restoration_error(batch, image), weight)
        return scores
