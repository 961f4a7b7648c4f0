"""The table from method names to solvers."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from unblur.core.options import Method, RestoreOptions
from unblur.priors import Denoiser
from unblur.priors.diffusion import ReverseDiffusion
from unblur.priors.network import UNet
from unblur.solvers.base import Solver
from unblur.solvers.camera_noise import CameraNoiseSolver
from unblur.solvers.classical import RichardsonLucySolver, TotalVariationSolver, WienerSolver
from unblur.solvers.fringes import FringeRemovingSolver
from unblur.solvers.learned_posterior import LearnedPosteriorSolver
from unblur.solvers.plug_and_play import (
    AdmmSolver,
    HqsSolver,
    add_dither,
    get_injection_levels,
    repeat_levels,
)
from unblur.solvers.poisson import PoissonSolver
from unblur.solvers.poisson_noise import PhotonNoise
from unblur.solvers.posterior import PosteriorSolver
from unblur.solvers.tuning import get_tuned_parameter
from unblur.solvers.unrolled import UnrolledSolver


@dataclass(frozen=True)
class SolverConfig:
    """What a solver is built from. Noise levels, ``options.levels`` included, are normalized."""

    options: RestoreOptions
    denoiser: Denoiser
    sigma: float
    photon_noise: PhotonNoise | None  # selects the Poisson solver
    generator: torch.Generator
    variance: torch.Tensor | None = None  # measured, on the frame
    camera_denoiser: Denoiser | None = None  # replaces the solver, for a photograph without blur

    @property
    def tuned_parameter(self) -> float:
        return get_tuned_parameter(self.options.method, self.sigma)

    @property
    def solver_network(self) -> UNet | None:
        """The prior, if the unrolled solver is to run with it."""
        if self.options.method != "auto" or not isinstance(self.denoiser, UNet):
            return None
        return self.denoiser if self.denoiser.is_solver_trained else None

    @property
    def reverse_diffusion(self) -> Denoiser:
        generator = self.generator if self.options.ancestral else None
        return ReverseDiffusion(self.denoiser, self.options.steps, generator)


def _build_auto(config: SolverConfig) -> Solver:
    network = config.solver_network
    return HqsSolver(config.denoiser) if network is None else UnrolledSolver(network)


def _build_dncnn(config: SolverConfig) -> Solver:
    denoiser = add_dither(config.denoiser, config.generator)
    return AdmmSolver(denoiser, repeat_levels([config.sigma]), config.tuned_parameter)


def _build_diffusion(config: SolverConfig) -> Solver:
    levels = repeat_levels(config.options.levels or [config.sigma])
    return AdmmSolver(config.reverse_diffusion, levels, config.tuned_parameter)


def _build_inject(config: SolverConfig) -> Solver:
    levels = config.options.levels or get_injection_levels(config.sigma)
    return AdmmSolver(config.reverse_diffusion, levels, config.tuned_parameter, config.generator)


SOLVER_FACTORIES: dict[Method, Callable[[SolverConfig], Solver]] = {
    "auto": _build_auto,
    "wiener": lambda config: WienerSolver(100 * config.tuned_parameter * config.sigma**2),
    "tv": lambda config: TotalVariationSolver(10 * config.tuned_parameter * config.sigma**2),
    "richardson-lucy": lambda config: RichardsonLucySolver(max(1, round(config.tuned_parameter))),
    "dncnn": _build_dncnn,
    "diffusion": _build_diffusion,
    "inject": _build_inject,
}


def build_solver(config: SolverConfig) -> Solver:
    """The method's solver. Generic sampling supplies what the prior has no trained head for."""
    network, generator = config.solver_network, config.generator
    detail, uncertainty = config.options.detail, config.options.uncertainty
    solver: Solver
    if config.photon_noise is not None:
        smooth = config.options.smooth
        solver = PoissonSolver(config.photon_noise, config.variance, smooth, uncertainty)
        detail, uncertainty = 0, False  # invented texture would pass for sources
    elif isinstance(config.camera_denoiser, UNet):
        solver, uncertainty = CameraNoiseSolver(config.camera_denoiser), False
    elif network is not None and network.config.has_error_head:
        learned_detail = 0 if network.sampler is None else detail
        solver = LearnedPosteriorSolver(network, learned_detail, uncertainty, generator)
        detail, uncertainty = detail - learned_detail, False
    else:
        solver = FringeRemovingSolver(SOLVER_FACTORIES[config.options.method](config))
    return PosteriorSolver(solver, config.denoiser, detail, uncertainty, generator)
