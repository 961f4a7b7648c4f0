"""Tune each baseline's one constant for PSNR at each noise level, and print the table.

python benchmarks/tune.py VALIDATION_DIRECTORY DNCNN_FILE
"""

import sys
from functools import cache
from pathlib import Path

import numpy as np

import unblur
from unblur.compare.experiment import degrade_image, read_reference_images
from unblur.compare.metrics import compute_psnr
from unblur.psf.parametric import make_gaussian_psf
from unblur.simulation.samples import make_camera_shake_psf
from unblur.solvers.tuning import NOISE_LEVELS, TUNED_PARAMETERS


def tune_parameter(method, noise, references, prior):
    psfs = [
        make_camera_shake_psf(13, n) if n % 3 else make_gaussian_psf(1.6)
        for n in range(len(references))
    ]
    rng = np.random.default_rng(0)
    cases = [
        (*degrade_image(reference, k, noise, rng), k)
        for reference, k in zip(references, psfs, strict=True)
    ]
    row = TUNED_PARAMETERS[method]

    @cache
    def compute_score(value):
        TUNED_PARAMETERS[method] = (value,) * len(NOISE_LEVELS)
        return np.mean(
            [
                compute_psnr(unblur.restore(y, k, method=method, prior=prior).image, x)
                for y, x, k in cases
            ]
        )

    best = row[NOISE_LEVELS.index(noise)]
    for factor in (2, 0.5, 1.4, 1 / 1.4):
        while best * factor < 500 and compute_score(best * factor) > compute_score(best) + 0.005:
            best *= factor
    print(f"# {method} at {noise}: {compute_score(best):.2f} dB", file=sys.stderr)
    TUNED_PARAMETERS[method] = row
    return float(f"{best:.2g}")


if __name__ == "__main__":
    images = list(read_reference_images([Path(sys.argv[1])]).values())[1::4]
    crops = [image[100:228, 150:278] for image in images]
    for name in TUNED_PARAMETERS:
        weights = sys.argv[2] if name == "dncnn" else None
        values = tuple(tune_parameter(name, noise, crops, weights) for noise in NOISE_LEVELS)
        print(f'"{name}": {values},')
