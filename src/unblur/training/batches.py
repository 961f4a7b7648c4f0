"""Batches of simulated restoration problems. Each image has its own kind of degradation."""

from dataclasses import dataclass, fields, replace
from enum import IntEnum

import torch
import torch.nn.functional as F
from torch import Tensor

from unblur.core.filters import interpolate_missing
from unblur.core.fourier import compute_otf, get_plane_shape
from unblur.operators.canvas import Canvas
from unblur.operators.convolution import Convolution
from unblur.operators.problem import Problem
from unblur.training import degradations
from unblur.training.camera import add_sensor_noise, encode_photo
from unblur.training.crops import CropSampler
from unblur.training.psfs import OPTICAL_PSF_STRIDE, PSF_SIZE
from unblur.training.randomness import BatchRandom


class Kind(IntEnum):
    PLAIN = 0  # an exact PSF and white noise
    WRONG_PSF = 1
    CAMERA = 2
    NIGHT = 3  # a camera, with lamps far above the white level
    COUNTS = 4  # grey, with Poisson noise
    HOLES = 5


PERIODIC_PROBABILITIES = (0.72, 0.06, 0.17, 0.0, 0.05, 0.0)  # of each Kind
MASKED_PROBABILITIES = (0.2, 0.05, 0.37, 0.2, 0.03, 0.15)
MASKED_CG_ITERATIONS = 3
CLIPPING_THRESHOLD = 0.98
NO_WHITE_LEVEL = 100.0


@dataclass(frozen=True, kw_only=True)
class Batch:
    """Images are N×3×H×W, per-image values N×1×1×1, and masks and ``is_grey`` are floats."""

    target: Tensor  # sharp and encoded; lamps exceed the white level
    measurement: Tensor
    psf: Tensor  # the assumed one, N×1×PSF_SIZE×PSF_SIZE
    otf: Tensor
    noise_levels: Tensor  # N×5, with the errors of an estimator
    true_noise_levels: Tensor
    gamma: Tensor  # the assumed one
    exponent: Tensor  # the true one
    white_level: Tensor  # NO_WHITE_LEVEL unless a camera clipped the measurement
    is_grey: Tensor  # if so, the three channels are equal
    kind: Tensor
    margin_mask: Tensor
    unobserved_mask: Tensor
    clipped_mask: Tensor

    def build_problem(self, masked: bool) -> Problem:
        """The crop is the whole canvas. Unless ``masked``, the solver ignores the masks."""
        shape = get_plane_shape(self.measurement)
        return Problem(
            measurement=self.measurement,
            operator=Convolution(self.otf, shape),
            canvas=Canvas(shape, ((0, 0), (0, 0))),
            noise_levels=self.noise_levels,
            gamma=self.gamma,
            margin_mask=self.margin_mask,
            unobserved_mask=self.unobserved_mask,
            clipped_mask=self.clipped_mask if masked else None,
            cg_iterations=MASKED_CG_ITERATIONS * masked,
        )

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> "Batch":
        """The inverse of ``get_tensors``. Other keys are ignored."""
        return cls(**{field.name: tensors[field.name] for field in fields(cls)})

    def get_tensors(self) -> dict[str, Tensor]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def split(self, batch_size: int) -> list["Batch"]:
        return [
            Batch(**{name: t[start : start + batch_size] for name, t in self.get_tensors().items()})
            for start in range(0, len(self.target), batch_size)
        ]


@dataclass(frozen=True)
class Simulator:
    """Degrades crops of ``crop_size``, a multiple of 16, with the PSFs of ``generate_psf_bank``."""

    sampler: CropSampler
    psf_bank: Tensor  # on the sampler's device
    crop_size: int
    heavy_noise_fraction: float = 0.2
    energy_exponent: float = 1.25  # see CropSampler.draw_crops

    def simulate_batch(
        self, random: BatchRandom, masked: bool, probabilities: tuple[float, ...] | None = None
    ) -> Batch:
        """Draw ``random.count`` problems, with the given ``probabilities`` of each ``Kind``.

        Only ``masked`` batches have lamps, open borders, holes and a mask of clipped pixels.
        """
        probabilities = probabilities or (PERIODIC_PROBABILITIES, MASKED_PROBABILITIES)[masked]
        kind = random.draw_indices(torch.tensor(probabilities, device=random.device))
        kind = kind.view(-1, 1, 1, 1)
        is_night, is_counts = kind == Kind.NIGHT, kind == Kind.COUNTS
        is_camera = (kind == Kind.CAMERA) | is_night
        is_grey = is_counts | random.draw_flags(0.25 - 0.13 * is_camera)
        is_high_iso = is_camera & random.draw_flags(0.25)
        is_wrong = (kind == Kind.WRONG_PSF) | random.draw_flags(0.55 * is_camera + 0.3 * is_counts)

        scene = self.draw_scene(is_counts, is_grey, random)
        scene = scene * random.draw_uniform(0.9, 1.2 if masked else 1.1)
        linear_light_probability = (0.02 + 0.65 * is_camera + 0.25 * is_night) * ~is_counts
        gamma, exponent = degradations.draw_exponents(linear_light_probability, is_camera, random)
        linear = scene**exponent
        if masked:
            night = degradations.simulate_night(scene, exponent, is_grey, random)
            linear = torch.where(is_night, night, linear)
        target = linear ** (1 / exponent)

        is_sharp = random.draw_flags(0.4 * is_high_iso)
        psf, true_psfs = self.draw_psfs(is_counts, is_sharp, is_wrong, random)
        blurred = degradations.apply_varying_blur(linear, true_psfs, random)
        foreground_psf = self._get_psf_sets(random.draw_integers(len(self.psf_bank)))[:, :1]
        blurred = degradations.add_foreground_blur(
            blurred, linear, foreground_psf, is_camera & random.draw_flags(0.12), random
        ).clamp(min=0)

        is_limited = kind == Kind.WRONG_PSF
        sigma = degradations.draw_noise_sigma(is_limited, self.heavy_noise_fraction, random)
        y = degradations.add_white_noise(blurred ** (1 / exponent), sigma, is_grey, random)
        y = torch.where(is_counts, degradations.count_photons(blurred, random), y)
        sensed = add_sensor_noise(blurred, is_grey, is_high_iso, random)
        y = torch.where(is_camera, encode_photo(sensed, exponent, random), y)

        error = degradations.compute_model_error(y, target, psf, gamma, is_camera)
        # An estimator may or may not count local outliers.
        limit = 4 * error.abs().mean((1, 2, 3), keepdim=True)
        error = torch.where(
            random.draw_flags(0.5), error.clamp(-limit, limit), error.clamp(-10, 10)
        )
        is_exact = ~(is_wrong | is_camera | is_counts)
        levels = degradations.measure_noise_levels(error, is_grey)
        levels = torch.where(is_exact.view(-1, 1), sigma.view(-1, 1), levels)
        estimated_levels = degradations.perturb_noise_levels(levels, is_exact, psf, random)

        scale = torch.where(is_camera, random.draw_uniform(0.92, 1.05), 1.0)
        batch = Batch(
            target=target * scale,
            measurement=y * scale,
            psf=psf,
            otf=compute_otf(psf, get_plane_shape(y)),
            noise_levels=estimated_levels * scale.view(-1, 1),
            true_noise_levels=levels * scale.view(-1, 1),
            gamma=gamma,
            exponent=exponent,
            white_level=torch.where(is_camera, scale, NO_WHITE_LEVEL),
            is_grey=is_grey.float(),
            kind=kind,
            margin_mask=torch.zeros_like(y[:, :1]),
            unobserved_mask=torch.zeros_like(y[:, :1]),
            clipped_mask=torch.zeros_like(y),
        )
        return add_masks(batch, random) if masked else batch

    def draw_scene(self, is_counts: Tensor, is_grey: Tensor, random: BatchRandom) -> Tensor:
        """Encoded crops. Photon counts have no white level, so they are stretched to their peak."""
        crops, specimens = (
            self.sampler.draw_crops(random, self.crop_size, self.energy_exponent, prefer_specimens)
            for prefer_specimens in (False, True)
        )
        scene = torch.where(is_counts, specimens, crops)
        scene = degradations.convert_to_grey(scene, is_grey, random)
        peak = F.avg_pool2d(scene[:, :1], 6, 2).amax((2, 3), keepdim=True).clamp(min=0.25)
        return torch.where(is_counts, scene / peak, scene)

    def draw_psfs(
        self, is_optical: Tensor, is_sharp: Tensor, is_wrong: Tensor, random: BatchRandom
    ) -> tuple[Tensor, Tensor]:
        """The assumed PSF, N×1×h×w, and two true ones, which equal it unless ``is_wrong``."""
        index = random.draw_integers(len(self.psf_bank))
        psfs = self._get_psf_sets(index - is_optical.flatten() * (index % OPTICAL_PSF_STRIDE))
        psfs = torch.where(is_sharp, F.pad(psfs.new_ones(1, 1), (PSF_SIZE // 2,) * 4), psfs)
        psfs = torch.where(is_wrong, psfs[:, 1:], psfs[:, :1])
        return psfs[:, :1], psfs[:, 1:]

    def _get_psf_sets(self, index: Tensor) -> Tensor:
        psfs = self.psf_bank[index].float()
        return psfs / psfs.sum((2, 3), keepdim=True)


def add_masks(batch: Batch, random: BatchRandom) -> Batch:
    """Cut holes and margins out of a periodic ``batch``, and mark its clipped pixels."""
    has_holes = (batch.kind == Kind.HOLES) | random.draw_flags(0.03)
    holes = degradations.draw_holes(batch.target.shape[2], random) & has_holes
    (y, holes), margins = degradations.add_margins([batch.measurement, holes], batch.psf, random)
    y, is_unobserved = interpolate_missing(y, holes), margins | holes
    return replace(
        batch,
        measurement=y,
        margin_mask=margins.float(),
        unobserved_mask=is_unobserved.float(),
        clipped_mask=((y >= CLIPPING_THRESHOLD * batch.white_level) & ~is_unobserved).float(),
    )
