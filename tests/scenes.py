"""Test images, blurred with SciPy so that a fault in the product cannot hide in them."""

import io

import numpy as np
from PIL import Image
from scipy import signal
from skimage import data

from unblur.simulation.samples import make_camera_shake_psf

SHAKE_PSF = make_camera_shake_psf(11, seed=1)


def load_photo(size=128, grey=False):
    pixels = data.astronaut()[40 : 40 + size, 150 : 150 + size].astype(np.float32) / 255
    return pixels.mean(2) if grey else pixels


def apply_blur(scene, psf=SHAKE_PSF, noise=0.01, seed=0):
    """The measurement, with light from outside its frame, and the sharp scene within the frame."""
    y = signal.fftconvolve(scene, psf[..., None] if scene.ndim == 3 else psf, "valid")
    top, left = ((n - 1) // 2 for n in psf.shape)
    expected = scene[top : top + y.shape[0], left : left + y.shape[1]]
    return np.random.default_rng(seed).normal(y, noise).astype(np.float32), expected


def compute_psnr(result, expected):
    return -10 * np.log10(np.mean((np.clip(result, 0, 1) - expected) ** 2) + 1e-12)


def to_uint8(x):
    return np.rint(255 * np.clip(x, 0, 1)).astype(np.uint8)


def compress_jpeg(x, quality):
    file = io.BytesIO()
    Image.fromarray(to_uint8(x)).save(file, "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def save_blurred_photo(path, size=64, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(to_uint8(apply_blur(load_photo(size), seed=seed)[0])).save(path)
    return path
