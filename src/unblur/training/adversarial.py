"""Training stage 3: distilling the posterior sampler to two steps, with the solver frozen.

The loss is a paired relativistic adversarial loss, a feature distance and a pixel loss. The pixel
loss's weight is a Lagrange multiplier, which holds a sample's PSNR cost at ``TARGET_COST_DB``.
"""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from unblur.priors.network import UNet
from unblur.solvers.learned_posterior import (
    ErrorPosterior,
    get_typical_error_std,
    predict_error_std,
)
from unblur.solvers.unrolled import UnrolledSolver
from unblur.training.batches import Batch, Simulator
from unblur.training.discriminator import Discriminator
from unblur.training.losses import compute_mse, standardize_error
from unblur.training.randomness import BatchRandom
from unblur.training.trainer import Inputs, Trainer, Warmup, stream_batches

TARGET_COST_DB = 1.1
FEATURE_WEIGHT, INITIAL_PIXEL_WEIGHT = 6.0, 2.0
HEAD_RATE_RATIO, HEAD_RAMP_STEPS = 2.5, 20  # the discriminator's rate relative to the sampler's
AVERAGING_RATE = 0.005  # of the exponential moving average that is exported
HEAVY_NOISE_FRACTION = 0.6
ENERGY_EXPONENT = 0.5  # a stronger preference for edges makes the sampler sharpen defocused areas
MAX_SHIFT = 16  # a random shift decouples the discriminator's stride grid from the sampler's


class AdversarialTrainer(Trainer[UNet]):
    """Trains ``sampler`` on the errors that ``solver_network`` leaves."""

    task_cycle = ("periodic", "periodic", "periodic", "periodic", "masked")
    cuda_warmup = Warmup(40, 100)
    beta1, weight_decay = 0.6, 0.0

    def __init__(
        self, solver_network: UNet, sampler: UNet, simulator: Simulator, random: BatchRandom
    ) -> None:
        super().__init__(sampler, ("schedule",))
        self.solver_network, self.random = solver_network, random
        simulator = replace(
            simulator, heavy_noise_fraction=HEAVY_NOISE_FRACTION, energy_exponent=ENERGY_EXPONENT
        )
        self.streams = [stream_batches(simulator, random, masked) for masked in (False, True)]
        self.average = self.optimizer.values.clone()
        self.log_pixel_weight = torch.full_like(self.loss, math.log(INITIAL_PIXEL_WEIGHT))
        self.discriminator = Discriminator(sampler.compute_dtype, random.generator.initial_seed())
        self.head_parameters = list(self.discriminator.to(random.device).heads.parameters())
        self.head_gradients = [torch.zeros_like(parameter) for parameter in self.head_parameters]
        for parameter, gradient in zip(self.head_parameters, self.head_gradients, strict=True):
            parameter.grad = gradient
        self.head_rate = torch.zeros_like(self.loss)
        self.head_optimizer = torch.optim.Adam(
            self.head_parameters,
            self.head_rate,
            (0.3, 0.99),
            fused=True,
            capturable=self.loss.is_cuda,
        )

    def draw_inputs(self, task: str) -> Inputs:
        batch = next(self.streams[task == "masked"])
        noise = self.random.draw_normal(batch.margin_mask.shape[1:])
        shift = replace(self.random, count=2).draw_integers(MAX_SHIFT)
        return batch.get_tensors() | {"noise": noise, "shift": shift}

    def compute_gradients(self, task: str, inputs: Inputs) -> None:
        batch = Batch.from_tensors(inputs)
        problem, white_level = batch.build_problem(masked=task == "masked"), batch.white_level
        with torch.no_grad():
            *_, estimate = UnrolledSolver(self.solver_network, batch.is_grey).iterate(problem)
            std, image = predict_error_std(problem, estimate), estimate.image.minimum(white_level)
            is_below_white = estimate.image.mean(1, keepdim=True) < white_level
            valid_mask = (1 - batch.margin_mask) * is_below_white
            error = (batch.target.minimum(white_level) - image) * valid_mask
            real = standardize_error(error, std)
        posterior = ErrorPosterior(self.network, problem, estimate, batch.is_grey)
        fake = posterior.draw_sample(inputs["noise"]) * valid_mask
        pixel_loss = (compute_mse(fake - real) + 0.05).log().mean()

        positions = torch.arange(image.shape[2] - MAX_SHIFT, device=image.device)
        rows, columns = inputs["shift"][:, None] + positions

        def crop_shifted(x: Tensor) -> Tensor:
            return x.index_select(2, rows).index_select(3, columns)

        margins, feature_loss = self.discriminator(
            crop_shifted(image),
            crop_shifted(std),
            get_typical_error_std(problem),
            crop_shifted(real),
            crop_shifted(fake),
        )
        head_loss = torch.stack([F.softplus(-margin).mean() for margin in margins]).sum()
        gradients = torch.autograd.grad(head_loss, self.head_parameters, retain_graph=True)
        for target, gradient in zip(self.head_gradients, gradients, strict=True):
            target.copy_(gradient.nan_to_num(0, 0, 0))
        loss = torch.stack([F.softplus(margin).mean() for margin in margins]).mean()
        self.loss.copy_(loss.detach())
        self.optimizer.compute_gradient(
            loss + FEATURE_WEIGHT * feature_loss + self.log_pixel_weight.exp() * pixel_loss
        )
        self._update_pixel_weight(error, (fake * std).detach())

    def _update_pixel_weight(self, error: Tensor, deviation: Tensor) -> None:
        ratio = (compute_mse(error - deviation) + 1e-7) / (compute_mse(error) + 1e-7)
        excess = (10 * ratio.log10().mean() - TARGET_COST_DB).nan_to_num(0).clamp(-1, 1)
        self.log_pixel_weight.add_(0.02 * excess * (self.optimizer.rate > 0)).clamp_(-2.5, 4)

    def run_step(self, rate: float) -> float:
        ramp = min((self.step_index + 1) / HEAD_RAMP_STEPS, 1)
        self.head_rate.fill_(HEAD_RATE_RATIO * rate * ramp)
        return super().run_step(rate)

    def apply_update(self) -> None:
        self.optimizer.apply_step()
        self.head_optimizer.step()
        self.average.lerp_(self.optimizer.values, AVERAGING_RATE)

    def get_result_values(self) -> Tensor:
        return self.average
