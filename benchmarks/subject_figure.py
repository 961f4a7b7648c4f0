"""Draw docs/subject-before-after.jpg: python benchmarks/subject_figure.py"""

from pathlib import Path

import numpy as np
from photo_scenes import GAMMA, capture, convolve
from PIL import Image
from skimage import data

import unblur
from unblur.psf.parametric import make_disk_psf

OUTPUT_PATH = Path(__file__).parent.parent / "docs" / "subject-before-after.jpg"
SHAPE, GAP = (300, 400), 6

if __name__ == "__main__":
    subject = (data.chelsea()[: SHAPE[0], 30 : 30 + SHAPE[1]] / 255) ** GAMMA
    background = (data.grass()[: SHAPE[0], : SHAPE[1], None] / 255 * (0.6, 0.9, 0.45)) ** GAMMA
    rows, columns = np.indices(SHAPE)
    alpha = 1.0 * (np.hypot((rows - 170) / 135, (columns - 205) / 145) < 1)[..., None]
    psf = make_disk_psf(4.5)
    linear = convolve(alpha * subject, psf) + (1 - convolve(alpha, psf)) * background
    photo = capture(linear, np.random.default_rng(0), 1e-4)
    result = unblur.restore(photo)
    print(result.blur)
    gap = np.full((SHAPE[0], GAP, 3), 255, np.uint8)
    Image.fromarray(np.hstack([photo, gap, result.image])).save(OUTPUT_PATH, quality=90)
