"""Blind restoration of simulated phone photographs, and of sharp ones.

python benchmarks/blind.py DIRECTORY_OF_SHARP_PHOTOS [shaken] [sharp]
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from common import make_phone_photo, measure_time
from PIL import Image

import unblur
from unblur.compare.metrics import compute_psnr
from unblur.io.registry import find_images
from unblur.simulation.samples import make_camera_shake_psf


def measure_shaken(directory):
    """PSNR is computed without alignment."""
    for height, width, span in ((864, 1152, 35), (3000, 4000, 120)):
        true_psf = make_camera_shake_psf(span, seed=5)
        photo, expected = make_phone_photo(height, width, true_psf, directory)
        estimation_time, psf = measure_time(partial(unblur.estimate_psf, photo))
        restoration_time, result = measure_time(partial(unblur.restore, photo, psf))
        before, after = (compute_psnr(x / np.float32(255), expected) for x in (photo, result.image))
        print(f"{width}×{height}, {span} px: {before:.2f} to {after:.2f} dB;", end=" ")
        print(f"estimation {estimation_time:.1f} s, restoration {restoration_time:.1f} s")


def measure_sharp(directory):
    photos = [np.asarray(Image.open(p).convert("RGB")) for p in find_images(Path(directory))]
    results = [unblur.restore(photo) for photo in photos]
    scores = [compute_psnr(r.image / 255, p / 255) for r, p in zip(results, photos, strict=True)]
    sharp_count = sum(result.psf.size == 1 for result in results)
    print(f"no blur found in {sharp_count} of {len(photos)}; PSNR against the input:", end=" ")
    print(f"minimum {min(scores):.1f} dB, median {np.median(scores):.1f} dB")


if __name__ == "__main__":
    for name in sys.argv[2:] or ("shaken", "sharp"):
        {"shaken": measure_shaken, "sharp": measure_sharp}[name](sys.argv[1])
