"""Degrade each reference image at each noise level, and restore it with every method."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import signal

from unblur.api import restore_with_options
from unblur.compare.metrics import METRICS, load_lpips_model
from unblur.core.arrays import Array
from unblur.core.options import RestoreOptions
from unblur.io.display import to_display_rgb
from unblur.io.registry import find_images, read_images
from unblur.priors.dncnn import fetch_weights
from unblur.psf.geometry import trim_psf
from unblur.psf.loading import load_psf
from unblur.simulation.samples import load_sharp_samples, make_camera_shake_psf

MAX_IMAGE_SIZE = 512
MIN_MEASUREMENT_SIZE = 32
FIXED_NOISE_LEVEL = 0.3  # the paper's deliberately mismatched level
DEFAULT_PSF_COUNT = 8
DEFAULT_PSF_SPAN = 15


@dataclass(frozen=True)
class Comparison:
    """Every method's result on one measurement."""

    image_name: str
    noise: float
    reference: Array
    measurement: Array
    results: dict[str, Array]  # by method label
    scores: dict[str, dict[str, float]]  # by method label, then by metric name or "seconds"


def get_method_options(
    noise: float, prior: str | None, dncnn: str | None
) -> dict[str, RestoreOptions]:
    """The paper's six methods and unblur's two, by label. ``dncnn=None`` omits that method."""

    def make_diffusion_options(level: float) -> RestoreOptions:
        return RestoreOptions(method="diffusion", prior=prior, noise=level, levels=[level])

    injected_levels = (0.15, 0.1, 0.05) if noise < FIXED_NOISE_LEVEL else (0.5, 0.3, 0.1)
    methods = {
        "wiener": RestoreOptions(method="wiener"),
        "tv": RestoreOptions(method="tv"),
        "dncnn": RestoreOptions(method="dncnn", prior=dncnn),
        "diffusion, true level": make_diffusion_options(noise),
        "diffusion, fixed level": make_diffusion_options(FIXED_NOISE_LEVEL),
        "inject": RestoreOptions(method="inject", prior=prior, levels=injected_levels),
        "auto": RestoreOptions(prior=prior),
        "auto, detail 1": RestoreOptions(prior=prior, detail=1),
    }
    return {label: options for label, options in methods.items() if label != "dncnn" or dncnn}


def read_reference_images(paths: list[Path]) -> dict[str, Array]:
    """H×W×3 images in 0 to 1, by name, from files and directories; the samples if there are none.

    Larger images are downscaled to ``MAX_IMAGE_SIZE``.
    """
    if not paths:
        return {name: pixels / 255 for name, pixels in load_sharp_samples().items()}
    references = {}
    for input_path in paths:
        for path in find_images(input_path) if input_path.is_dir() else [input_path]:
            image = Image.fromarray(to_display_rgb(read_images(path)[0]))
            image.thumbnail((MAX_IMAGE_SIZE, MAX_IMAGE_SIZE), Image.Resampling.LANCZOS)
            references[str(path)] = np.asarray(image) / 255
    return references


def degrade_image(
    reference: Array, psf: Array, noise: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The valid convolution of H×W×C ``reference`` plus noise, and ``reference`` cropped to it."""
    psf = trim_psf(psf)
    _check_image_size("the image", reference, psf)
    blurred: Array = signal.fftconvolve(reference, psf[..., None], "valid")
    top, left = np.array(psf.shape) // 2
    cropped = reference[top : top + blurred.shape[0], left : left + blurred.shape[1]]
    return rng.normal(blurred, noise).astype(np.float32), cropped.astype(np.float32)


def run_experiment(
    references: dict[str, Array],
    psfs: list[str],
    noise_levels: list[float],
    prior: str | None,
    dncnn: str | None,
    seed: int,
    progress: Callable[[float], object],
    warn: Callable[[str], object],
) -> list[Comparison]:
    """One comparison for each noise level and reference.

    The references cycle through ``psfs``, which are paths or specs; by default, random camera
    shake. ``dncnn`` is a file of weights, or ``"dncnn"`` to download them.
    """
    if not all(0 < noise <= 1 for noise in noise_levels):
        raise ValueError(f"noise levels must be above 0 and at most 1, not {noise_levels}")
    psf_arrays = [load_psf(psf) for psf in psfs] or [
        make_camera_shake_psf(DEFAULT_PSF_SPAN, seed + index) for index in range(DEFAULT_PSF_COUNT)
    ]
    cases = [
        (name, reference, psf_arrays[index % len(psf_arrays)], seed + index)
        for index, (name, reference) in enumerate(references.items())
    ]
    for name, reference, psf, _ in cases:
        _check_image_size(name, reference, trim_psf(psf))
    load_lpips_model()
    dncnn = _resolve_dncnn(dncnn, warn)
    # Load every model now, so that the timings exclude it.
    for options in get_method_options(noise_levels[0], prior, dncnn).values():
        restore_with_options(np.eye(8), replace(options, psf="none"))

    comparisons: list[Comparison] = []
    for noise, (name, reference, psf, noise_seed) in product(noise_levels, cases):
        rng = np.random.default_rng(noise_seed)
        measurement, cropped = degrade_image(reference, psf, noise, rng)
        results, scores = {}, {}
        for label, options in get_method_options(noise, prior, dncnn).items():
            results[label], scores[label] = _score_method(
                measurement, cropped, replace(options, psf=psf, seed=seed)
            )
        comparisons.append(Comparison(name, noise, cropped, measurement, results, scores))
        progress(len(comparisons) / (len(noise_levels) * len(cases)))
    return comparisons


def _check_image_size(name: str, image: Array, psf: Array) -> None:
    if min(np.subtract(image.shape[:2], psf.shape)) < MIN_MEASUREMENT_SIZE:
        raise ValueError(
            f"{name} is {image.shape[1]}×{image.shape[0]} pixels, but must exceed the "
            f"{psf.shape[1]}×{psf.shape[0]} PSF by {MIN_MEASUREMENT_SIZE} on each axis"
        )


def _resolve_dncnn(dncnn: str | None, warn: Callable[[str], object]) -> str | None:
    """``dncnn``, or None if it asks for a download that fails."""
    if dncnn == "dncnn":
        try:
            fetch_weights()
        except OSError:
            warn("DnCNN's weights cannot be downloaded, so its column is left out; see --dncnn")
            return None
    return dncnn


def _score_method(
    measurement: Array, reference: Array, options: RestoreOptions
) -> tuple[Array, dict[str, float]]:
    start_time = time.perf_counter()
    result = restore_with_options(measurement, options).image
    seconds = time.perf_counter() - start_time
    scores = {name: compute_metric(result, reference) for name, compute_metric in METRICS.items()}
    return result, scores | {"seconds": seconds}
