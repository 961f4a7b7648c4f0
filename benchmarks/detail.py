"""Tune the generic sampler's constants for LPIPS at noise 0.1, by coordinate descent.

    python benchmarks/detail.py PRIOR IMAGE...

Inspect the images before adopting a value: LPIPS can fall while they look no better.
"""

import sys
from pathlib import Path

import numpy as np
from skimage.transform import resize

import unblur
from unblur.compare.experiment import degrade_image, read_reference_images
from unblur.compare.metrics import compute_lpips, compute_psnr
from unblur.simulation.samples import make_camera_shake_psf
from unblur.solvers import posterior

CONSTANT_NAMES = (
    "DETAIL_LEVEL",
    "LEVEL_MARGIN",
    "UNSHARP_AMOUNT",
    "ORIENTED_NOISE_FRACTION",
    "ORIENTED_AMPLITUDE",
    "GRAIN_AMPLITUDE",
)


def build_case(image, seed):
    size = round(0.6 * min(image.shape[:2]))  # crops a portrait to the head
    top, left = (np.array(image.shape[:2]) - size) // 2
    reference = resize(image[top : top + size, left : left + size], (224, 224), order=3)
    psf = make_camera_shake_psf(15, seed)
    return *degrade_image(reference, psf, 0.1, np.random.default_rng(seed)), psf


def score_cases(label, cases, **options):
    pairs = [(unblur.restore(y, psf, **options).image, reference) for y, reference, psf in cases]
    lpips, psnr = (np.mean([f(*pair) for pair in pairs]) for f in (compute_lpips, compute_psnr))
    print(f"{label:32} LPIPS {lpips:.4f}, {psnr:.2f} dB", flush=True)
    return lpips


def tune_constants(prior, cases):
    score_cases("detail 0", cases, prior=prior)
    best_lpips = score_cases("detail 1", cases, prior=prior, detail=1)
    for name in CONSTANT_NAMES:
        best_value = getattr(posterior, name)
        for value in (best_value * 1.4, best_value / 1.4):
            setattr(posterior, name, value)
            lpips = score_cases(f"{name} {value:.2g}", cases, prior=prior, detail=1)
            if lpips < 0.998 * best_lpips:
                best_lpips, best_value = lpips, value
                break
        setattr(posterior, name, best_value)
    print(*(f"{name} = {getattr(posterior, name):.2g}" for name in CONSTANT_NAMES), sep="\n")


if __name__ == "__main__":
    images = read_reference_images([Path(name) for name in sys.argv[2:]]).values()
    tune_constants(sys.argv[1], [build_case(image, seed) for seed, image in enumerate(images)])
