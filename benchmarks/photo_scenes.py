"""Simulated photographs with the blurs that photographers bring, for tuning the blind search."""

import io

import numpy as np
from PIL import Image
from scipy import ndimage, signal
from skimage.registration import phase_cross_correlation

from unblur.io.registry import find_images
from unblur.psf import parametric

GAMMA = 2.2


def load_scenes(directory, shape=(336, 464)):
    """Each photograph, scaled to cover ``shape`` and cropped, in linear light."""
    for path in find_images(directory):
        image = Image.open(path).convert("RGB")
        scale = max(shape[0] / image.height, shape[1] / image.width)
        image = image.resize(
            [int(np.ceil(n * scale)) for n in image.size], Image.Resampling.LANCZOS
        )
        top, left = (image.height - shape[0]) // 2, (image.width - shape[1]) // 2
        yield (
            np.array(image, np.float32)[top : top + shape[0], left : left + shape[1]] / 255
        ) ** GAMMA


def encode(linear):
    return np.clip(linear, 0, 1) ** (1 / GAMMA)


def capture(linear, rng, max_gain=4e-4):
    gain = max_gain * rng.uniform(0.1, 1)
    noisy = linear + np.sqrt(gain * (linear.clip(0) + 0.02)) * rng.normal(size=linear.shape)
    file = io.BytesIO()
    Image.fromarray(np.uint8(255 * encode(noisy) + 0.5)).save(
        file, "JPEG", quality=int(rng.integers(85, 97))
    )
    return np.array(Image.open(file))


def convolve(x, psf):
    padded = np.pad(x, [(n // 2, n // 2) for n in psf.shape] + [(0, 0)], "symmetric")
    return signal.fftconvolve(padded, psf[..., None], "valid")


def simulate_sharp(scene, rng):
    return capture(scene, rng, 1e-6), scene, None


def simulate_shake(scene, rng):
    psf = parametric.make_shake_psf(rng.uniform(8, 26), rng)
    return capture(convolve(scene, psf), rng), scene, psf


def simulate_soft(scene, rng):
    psf = parametric.make_gaussian_psf(rng.uniform(0.8, 2))
    return capture(convolve(scene, psf), rng), scene, psf


def simulate_defocus(scene, rng):
    psf = parametric.make_disk_psf(rng.uniform(2.5, 8))
    return capture(convolve(scene, psf), rng), scene, psf


def simulate_night(scene, rng):
    lamps = np.zeros_like(scene)
    rows, columns = np.indices(scene.shape[:2])
    for _ in range(rng.integers(5, 30)):
        distance = np.hypot(
            *((rows, columns) - rng.random((2, 1, 1)) * [[[rows.max()]], [[columns.max()]]])
        )
        disc = np.clip(1 + 3 * rng.random() ** 3 + 0.5 - distance, 0, 1)
        lamps += disc[..., None] * np.exp(rng.uniform(1, 4)) * rng.uniform(0.3, 1, 3)
    scene = rng.uniform(0.15, 0.5) * scene + lamps
    psf = parametric.make_shake_psf(rng.uniform(10, 26), rng)
    return capture(convolve(scene, psf), rng, 8e-4), scene, psf


def simulate_roll(scene, rng):
    """Translation and roll along random cubic curves. The third value is the list of poses."""
    time = np.linspace(-1, 1, 24)
    poses = np.polynomial.polynomial.polyval(time, rng.normal(size=(4, 3)) * [[1], [1.5], [1], [1]])
    poses -= poses.mean(1, keepdims=True)
    centre = (np.array(scene.shape[:2]) - 1) / 2
    limits = [*rng.uniform(1.5, 7, 2), rng.uniform(4, 11) / np.hypot(*centre)]
    poses *= (limits / np.abs(poses).max(1))[:, None]
    total = np.zeros_like(scene)
    for dy, dx, angle in poses.T:
        matrix = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        for channel in range(3):
            total[..., channel] += ndimage.affine_transform(
                scene[..., channel],
                matrix,
                centre - matrix @ centre - (dy, dx),
                order=1,
                mode="reflect",
            )
    return capture(total / len(time), rng), scene, poses


def simulate_subject(scene, rng, is_moving):
    """A blob before a sharp background. The third value is its PSF and its mask."""
    rows, columns = np.indices(scene.shape[:2])
    dy, dx = (
        i / n - rng.uniform(0.38, 0.62)
        for i, n in zip((rows, columns), scene.shape[:2], strict=True)
    )
    outline = 1 + 0.15 * np.sin(rng.integers(2, 5) * np.arctan2(dy, dx) + rng.uniform(0, 7))
    mask = np.hypot(dy, dx) < rng.uniform(0.22, 0.36) * outline
    psf = parametric.make_disk_psf(rng.uniform(2.5, 6))
    if is_moving:
        psf = parametric.make_motion_psf(rng.uniform(8, 20), rng.uniform(0, 180))
    alpha, background = 1.0 * mask[..., None], np.roll(scene, scene.shape[1] // 3, 1)[::-1]
    blurred = convolve(alpha * scene, psf) + (1 - convolve(alpha, psf)) * background
    return capture(blurred, rng), np.where(mask[..., None], scene, background), (psf, mask)


def measure_psnr(image, scene, align=True, margin=16):
    """Of 8-bit ``image``; with ``align``, after the shift that blind deblurring leaves free."""
    image, expected = image / 255, encode(scene)
    if align:
        window = np.outer(*map(np.hanning, expected.shape[:2]))
        planes = ((x.mean(2) - x.mean()) * window for x in (expected, image))
        shift = phase_cross_correlation(*planes, upsample_factor=8, normalization=None)[0]
        spectrum = ndimage.fourier_shift(np.fft.fft2(image, axes=(0, 1)), (*shift, 0))
        image = np.fft.ifft2(spectrum, axes=(0, 1)).real
    return -10 * np.log10(np.mean((image - expected)[margin:-margin, margin:-margin] ** 2))
