"""Training stage 1, the denoiser alone, and stage 2, all tasks under one joint loss."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from unblur.operators.problem import Problem
from unblur.priors.network import UNet
from unblur.solvers.learned_posterior import ErrorPosterior, predict_error_std
from unblur.solvers.unrolled import UnrolledSolver
from unblur.training import losses
from unblur.training.batches import Batch, Simulator
from unblur.training.crops import CropSampler
from unblur.training.degradations import convert_to_grey
from unblur.training.randomness import BatchRandom
from unblur.training.trainer import Inputs, Trainer, stream_batches

MIN_SIGMA, MAX_SIGMA = 0.002, 20.0
GREY_PROBABILITY = 0.25
DENOISER_CROP_SIZES = {"small": 64, "large": 96}  # large crops train the coarsest level
MASKED_TASKS = ("masked", "masked_sampler")
CALIBRATION_WEIGHT = 0.08


def draw_denoiser_sigma(random: BatchRandom) -> Tensor:
    """Mostly the levels that restoration uses, and otherwise any level."""
    typical = (math.log(0.07) + 1.1 * random.draw_normal()).exp().clamp(MIN_SIGMA, MAX_SIGMA)
    any_level = random.draw_log_uniform(MIN_SIGMA, MAX_SIGMA)
    return torch.where(random.draw_flags(0.8), typical, any_level)


class DenoiserTrainer(Trainer[UNet]):
    """Stage 1, on ``pixel_count`` pixels a step."""

    task_cycle = ("small", "small", "small", "small", "large")

    def __init__(
        self, network: UNet, sampler: CropSampler, generator: torch.Generator, pixel_count: int
    ) -> None:
        other_stages = (f"stages.{index}." for index in range(1, len(network.stages)))
        super().__init__(network, (*other_stages, "schedule", "recurrent", "context"))
        self.sampler, self.generator, self.pixel_count = sampler, generator, pixel_count

    def draw_inputs(self, task: str) -> Inputs:
        size = DENOISER_CROP_SIZES[task]
        random = BatchRandom(self.generator, max(1, round(self.pixel_count / size**2)))
        is_grey = random.draw_flags(GREY_PROBABILITY)
        return {
            "target": convert_to_grey(self.sampler.draw_crops(random, size), is_grey, random),
            "noise": random.draw_normal((3, size, size)),
            "sigma": draw_denoiser_sigma(random),
            "is_grey": is_grey.float(),
        }

    def compute_gradients(self, task: str, inputs: Inputs) -> None:
        mse = losses.compute_mse(losses.compute_denoiser_error(self.network, **inputs))
        loss = losses.compute_denoiser_loss(mse, inputs["sigma"])
        self.loss.copy_(loss.detach())
        self.optimizer.compute_gradient(loss)


class JointTrainer(Trainer[UNet]):
    """Stage 2: the solver and its error head, and on some steps the sampler or the denoiser."""

    task_cycle = (
        *("periodic", "masked", "denoising", "periodic", "masked"),
        *("periodic", "denoising", "masked_sampler", "periodic"),
    )
    sampler_tasks: tuple[str, ...] = ("periodic", "masked_sampler")
    sampler_weight, denoiser_weight = 0.4, 0.5

    def __init__(self, network: UNet, simulator: Simulator, random: BatchRandom) -> None:
        super().__init__(network)
        self.random = random
        self.streams = [stream_batches(simulator, random, masked) for masked in (False, True)]

    def draw_inputs(self, task: str) -> Inputs:
        batch = next(self.streams[task in MASKED_TASKS])
        if task == "denoising":
            level = draw_denoiser_sigma(self.random)
        else:
            level = (1.1 * self.random.draw_normal() + 0.1).exp().clamp(0.05, 20)
        noise = self.random.draw_normal(batch.target.shape[1:])
        return batch.get_tensors() | {"noise": noise, "level": level}

    def compute_gradients(self, task: str, inputs: Inputs) -> None:
        batch, noise, level = Batch.from_tensors(inputs), inputs["noise"], inputs["level"]
        problem = batch.build_problem(masked=task in MASKED_TASKS)
        *_, estimate = UnrolledSolver(self.network, batch.is_grey).iterate(problem)
        error = losses.compute_restoration_error(batch, estimate.image)
        weight, std = losses.compute_pixel_weights(batch), predict_error_std(problem, estimate)
        loss = losses.compute_solver_loss(
            self.compute_solver_mse(batch, problem, error, weight), problem.sigma
        )
        self.loss.copy_(loss.detach())
        calibration_loss = losses.compute_calibration_loss(error.detach(), std, weight)
        loss = loss + CALIBRATION_WEIGHT * calibration_loss
        if task in self.sampler_tasks:
            estimate = replace(
                estimate,
                image=estimate.image.detach(),
                state=[features.detach() for features in estimate.state],
                logits=None if estimate.logits is None else estimate.logits.detach(),
            )
            posterior = ErrorPosterior(self.network, problem, estimate, batch.is_grey)
            standardized = losses.standardize_error(error, std).detach()
            loss = loss + self.sampler_weight * losses.compute_sampler_loss(
                posterior, standardized, noise[:, :1], level, weight
            )
        if task == "denoising":
            mse = self.compute_denoiser_mse(batch.target, noise, level, batch.is_grey)
            loss = loss + self.denoiser_weight * losses.compute_denoiser_loss(mse, level)
        self.optimizer.compute_gradient(loss)

    def compute_solver_mse(
        self, batch: Batch, problem: Problem, error: Tensor, weight: Tensor
    ) -> Tensor:
        return losses.compute_mse(error, weight)

    def compute_denoiser_mse(self, *inputs: Tensor) -> Tensor:
        """``inputs`` are those of ``compute_denoiser_error``."""
        return losses.compute_mse(losses.compute_denoiser_error(self.network, *inputs))
