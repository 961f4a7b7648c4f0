"""Training the one-pass denoiser for camera noise, from the bundled prior.

python -m unblur.training.camera_noise PHOTOS MINUTES
"""

import sys
import time
from contextlib import closing
from pathlib import Path

import torch
from torch import Tensor

from unblur.operators.problem import build_problem
from unblur.priors.checkpoint import BUNDLED_PATH, load_network, move_network, save_network
from unblur.priors.network import UNet
from unblur.solvers.camera_noise import CAMERA_DENOISER_PATH, CameraNoiseSolver
from unblur.training import degradations, losses
from unblur.training.architecture import extract_denoiser
from unblur.training.camera import apply_gaussian, encode_photo
from unblur.training.crops import CropSampler
from unblur.training.dataset import find_training_images, read_planes
from unblur.training.randomness import BatchRandom
from unblur.training.supervised import CALIBRATION_WEIGHT
from unblur.training.synthetic import generate_images
from unblur.training.trainer import Inputs, Trainer

BLOCK_COUNT = 5
BATCH_SIZE, CROP_SIZE = 6, 64
RATE, DECAY_FRACTION = 5e-4, 0.85
REPORT_STEPS = 500


def simulate_noisy_photos(sampler: CropSampler, random: BatchRandom) -> Inputs:
    """Sharp crops with shot and read noise of any grain size and colour, mostly as JPEGs."""
    is_grey, exponent = random.draw_flags(0.12), random.draw_uniform(1.8, 2.4)
    scene = degradations.convert_to_grey(
        sampler.draw_crops(random, CROP_SIZE, 0.8), is_grey, random
    )
    linear = scene**exponent * random.draw_uniform(0.2, 1.8).clamp(max=1)
    linear = apply_gaussian(linear, random.draw_uniform(-1.5, 1.2).relu()).clamp(min=0)

    def draw_grain(sigma: Tensor) -> Tensor:
        grain = apply_gaussian(random.draw_normal(linear.shape[1:]), sigma)
        return grain / grain.std((1, 2, 3), keepdim=True)

    # Demosaicing leaves the colour noise coarser, and a colour matrix amplifies it.
    size = random.draw_uniform(0.1, 1.0)
    luminance, colour = draw_grain(size)[:, :1], draw_grain(size * random.draw_uniform(0.9, 1.7))
    colour = (colour - colour.mean(1, keepdim=True)) * random.draw_log_uniform(0.5, 3)
    noise = (0.6 * (luminance + colour)) * random.draw_log_uniform(0.75, 1.35, (3, 1, 1))
    noise = torch.where(is_grey, luminance, noise)
    variance = random.draw_log_uniform(6e-4, 5e-2) * (linear + random.draw_log_uniform(0.003, 0.15))
    y = encode_photo(linear + variance.sqrt() * noise, exponent, random)
    target = linear.clamp(max=1) ** (1 / exponent)
    levels = degradations.measure_noise_levels(y - target, is_grey)
    log_errors = 0.25 * random.draw_normal((1,)) + 0.2 * random.draw_normal((5,))
    levels = (levels * log_errors.exp()).clamp(min=degradations.MIN_NOISE_LEVEL)
    return {"y": y, "target": target, "levels": levels, "is_grey": is_grey.float()}


class CameraNoiseTrainer(Trainer[UNet]):
    task_cycle = ("denoising",)

    def __init__(self, network: UNet, sampler: CropSampler, random: BatchRandom) -> None:
        super().__init__(network, ("schedule", "recurrent", "stages.0.recurrent"))
        self.sampler, self.random = sampler, random

    def draw_inputs(self, task: str) -> Inputs:
        return simulate_noisy_photos(self.sampler, self.random)

    def compute_gradients(self, task: str, inputs: Inputs) -> None:
        problem = build_problem(inputs["y"], torch.ones(1, 1), inputs["levels"])
        (estimate,) = CameraNoiseSolver(self.network, inputs["is_grey"]).iterate(problem)
        assert estimate.uncertainty is not None
        error, weight = inputs["target"] - estimate.image, torch.ones(())
        loss = losses.compute_solver_loss(losses.compute_mse(error), problem.sigma)
        self.loss.copy_(loss.detach())
        calibration = losses.compute_calibration_loss(error.detach(), estimate.uncertainty, weight)
        self.optimizer.compute_gradient(loss + CALIBRATION_WEIGHT * calibration)


def main(input_directory: str, minutes: str) -> None:
    device, seconds = torch.device("cpu"), 60 * float(minutes)
    photos = read_planes(find_training_images(Path(input_directory)))
    sampler = CropSampler(photos, generate_images(100), CROP_SIZE, device)
    network = move_network(
        extract_denoiser(load_network(BUNDLED_PATH, device), BLOCK_COUNT), device
    )
    random = BatchRandom(torch.Generator().manual_seed(0), BATCH_SIZE)
    deadline, total = time.process_time() + seconds, 0.0
    with closing(CameraNoiseTrainer(network, sampler, random)) as trainer:
        trainer.prepare_tasks()
        while (remaining := deadline - time.process_time()) > 0:
            total += trainer.run_step(RATE * min(1, remaining / (DECAY_FRACTION * seconds)))
            network.step_counts[0] += 1
            if trainer.step_index % REPORT_STEPS == 0:
                print(trainer.step_index, f"loss {total / REPORT_STEPS:.3f}", flush=True)
                trainer.export_weights()
                save_network(network, CAMERA_DENOISER_PATH)
                total = 0.0
        trainer.export_weights()
    save_network(network, CAMERA_DENOISER_PATH)


if __name__ == "__main__":
    main(*sys.argv[1:])
