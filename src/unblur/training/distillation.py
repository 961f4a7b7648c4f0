"""Stage 2 with a teacher, whose behaviour on real captures the simulation alone would lose."""

import torch
from torch import Tensor

from unblur.operators.problem import Problem
from unblur.priors.checkpoint import move_network
from unblur.priors.network import BASE_INPUT_CHANNELS, SAMPLER_STAGE, UNet
from unblur.solvers.unrolled import UnrolledSolver
from unblur.training import losses
from unblur.training.batches import Batch, Simulator
from unblur.training.randomness import BatchRandom
from unblur.training.supervised import JointTrainer

# The teacher's share of the target, for each Kind. It is largest where the simulation is a guess.
TEACHER_FRACTIONS = (0.25, 0.9, 0.75, 0.5, 0.75, 0.25)
DENOISER_TEACHER_FRACTION = 0.3


def compute_mixed_mse(
    error: Tensor, teacher_error: Tensor, fraction: Tensor | float, weight: Tensor | float = 1
) -> Tensor:
    """Minimal at ``fraction`` of ``teacher_error``, and the plain MSE where the two are equal."""
    own, difference, teacher = (
        losses.compute_mse(e, weight) for e in (error, error - teacher_error, teacher_error)
    )
    return own + (difference + teacher - own) * fraction


class DistillationTrainer(JointTrainer):
    """The result does not read the misfit, which saves its cost."""

    sampler_tasks = ("masked_sampler",)
    sampler_weight, denoiser_weight = 0.2, 0.8

    def __init__(
        self, network: UNet, teacher: UNet, simulator: Simulator, random: BatchRandom
    ) -> None:
        network.is_outlier_robust = False
        super().__init__(network, simulator, random)
        self.teacher = move_network(teacher, random.device).freeze_weights()
        self.fractions = torch.tensor(TEACHER_FRACTIONS, device=random.device)

    def compute_solver_mse(
        self, batch: Batch, problem: Problem, error: Tensor, weight: Tensor
    ) -> Tensor:
        with torch.no_grad():
            *_, estimate = UnrolledSolver(self.teacher, batch.is_grey).iterate(problem)
        teacher_error = losses.compute_restoration_error(batch, estimate.image)
        return compute_mixed_mse(error, teacher_error, self.fractions[batch.kind.long()], weight)

    def compute_denoiser_mse(self, *inputs: Tensor) -> Tensor:
        with torch.no_grad():
            teacher_error = losses.compute_denoiser_error(self.teacher, *inputs)
        error = losses.compute_denoiser_error(self.network, *inputs)
        return compute_mixed_mse(error, teacher_error, DENOISER_TEACHER_FRACTION)

    @torch.no_grad()
    def export_weights(self) -> None:
        super().export_weights()
        for stage in self.target.stages[:SAMPLER_STAGE]:  # SOAP moves weights without gradients
            stage.get_parameter("head.weight")[:, BASE_INPUT_CHANNELS:] = 0
