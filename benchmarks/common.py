"""Test images and timing for the benchmarks."""

import io
import itertools
import time
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage, signal

from unblur.compare.experiment import read_reference_images
from unblur.simulation.samples import make_camera_shake_psf

SHAKE_PSF = make_camera_shake_psf(17, seed=0)


def make_mosaic(height, width, directory=None, cell_size=256):
    """A sharp image of any size, tiled from a directory's photographs or from the samples."""
    images = itertools.cycle(read_reference_images([Path(directory)] if directory else []).values())
    rng = np.random.default_rng(0)

    def draw_cell():
        image = next(images)
        top, left = (rng.integers(0, n - cell_size + 1) for n in image.shape[:2])
        cell = image[top : top + cell_size, left : left + cell_size]
        return np.rot90(cell, rng.integers(4)).astype("f4")

    def draw_row():
        return np.hstack([draw_cell() for _ in range(0, width, cell_size)])

    return np.vstack([draw_row() for _ in range(0, height, cell_size)])[:height, :width]


def apply_psf(scene, psf):
    channels = np.moveaxis(scene, 2, 0)
    return np.dstack([signal.oaconvolve(c, psf.astype("f4"), "valid") for c in channels])


def make_blurred_image(height, width, psf=SHAKE_PSF):
    y = apply_psf(make_mosaic(height + len(psf) - 1, width + psf.shape[1] - 1), psf)
    return y + 0.01 * np.random.default_rng(0).standard_normal(y.shape, np.float32)


def make_phone_photo(height, width, psf, directory=None):
    """Blur in linear light, demosaiced shot noise, clipping and JPEG; and the sharp reference."""
    top, left = np.array(psf.shape) // 2
    linear = 1.2 * make_mosaic(height + 2 * top, width + 2 * left, directory) ** 2.2
    blurred = apply_psf(linear, psf).clip(0)
    noise = np.random.default_rng(0).standard_normal(blurred.shape, np.float32)
    noise *= np.sqrt(3e-4 * blurred + 3e-6)
    bayer = np.zeros((2, 2, 3), np.float32)
    bayer[0, 0, 0] = bayer[1, 1, 2] = 4
    bayer[0, 1, 1] = bayer[1, 0, 1] = 2
    noise *= np.tile(bayer, (height // 2, width // 2, 1))
    for axis in (0, 1):
        noise = ndimage.convolve1d(noise, [0.25, 0.5, 0.25], axis)
    file = io.BytesIO()
    encoded = np.rint(255 * (blurred + noise).clip(0, 1) ** (1 / 2.2)).astype(np.uint8)
    Image.fromarray(encoded).save(file, "JPEG", quality=90)
    return np.asarray(Image.open(file)), linear[top:-top, left:-left].clip(0, 1) ** (1 / 2.2)


def measure_time(function, repeat_count=1):
    """The median time in seconds, and the last result."""
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - start_time)
    return float(np.median(durations)), result


def get_peak_memory():
    """Of this process, in GB. Linux only."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9
