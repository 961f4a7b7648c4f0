"""Restore a shaken, noisy Bayer DNG and two JPEGs developed from it, and compare their PSNR.

    python benchmarks/raw.py [--blind] [OUTPUT_DIRECTORY]

The scenes are scikit-image's photographs, with their highlights extended beyond the white level.
The plain JPEG is exactly sRGB. The camera JPEG adds a contrast curve, which is undone for scoring.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import rawpy
import skimage
from PIL import Image
from scipy import ndimage, signal
from skimage.metrics import peak_signal_noise_ratio

from unblur.batch.job import run_job
from unblur.batch.options import JobOptions
from unblur.batch.plan import Job
from unblur.core.options import RestoreOptions
from unblur.io.registry import read_images
from unblur.io.rendering import encode_srgb
from unblur.psf.parametric import make_shake_psf

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from camera_files import decode_srgb, sample_mosaic, write_dng

SCENES = ("astronaut", "coffee", "chelsea", "rocket")
FULL_WELL_COUNTS = (16000, 4000, 1000)  # electrons at the white level: about ISO 200 to 3200
READ_NOISE = 2.5  # electrons
SHAKE_EXTENT, SIZE, MARGIN = 13, 256, 12
JPEG_QUALITY = 92
LEVELS = np.linspace(0, 1, 1025)
CONTRAST_CURVE = (LEVELS + 3 * LEVELS**2 - 2 * LEVELS**3) / 2  # slope 0.5 at the ends, 1.25 between


def load_scene(name):
    """Linear sRGB, in which the photograph's near-white pixels are up to twice as bright."""
    photo = getattr(skimage.data, name)() / 255
    top, left = ((length - SIZE) // 2 - MARGIN for length in photo.shape[:2])
    linear = decode_srgb(photo[top : top + SIZE + 2 * MARGIN, left : left + SIZE + 2 * MARGIN])
    return linear * (1 + (linear.min(-1, keepdims=True) - 0.9).clip(0) * 10)


def write_files(directory, scene, psf, full_well_count, rng):
    """A DNG, and the JPEGs that LibRaw develops from it with the same levels."""
    blurred = signal.fftconvolve(scene, psf[..., None], "same")[MARGIN:-MARGIN, MARGIN:-MARGIN]
    electrons = rng.poisson(sample_mosaic(blurred).clip(0) * full_well_count)
    write_dng(directory / "photo.dng", rng.normal(electrons, READ_NOISE) / full_well_count)
    with rawpy.imread(str(directory / "photo.dng")) as raw:
        linear = raw.postprocess(
            use_camera_wb=True,
            no_auto_bright=True,
            adjust_maximum_thr=0,
            gamma=(1, 1),
            output_bps=16,
        )
    plain = encode_srgb(linear / 65535)
    for name, pixels in (("plain", plain), ("camera", np.interp(plain, LEVELS, CONTRAST_CURVE))):
        image = Image.fromarray(np.uint8(np.rint(255 * pixels)))
        image.save(directory / f"{name}.jpg", quality=JPEG_QUALITY)


def measure_psnr(path, expected, is_blind):
    """In sRGB. An estimated PSF fixes no origin, so the best shift is taken for it."""
    pixels = read_images(path)[0].pixels
    pixels, inner = pixels / np.iinfo(pixels.dtype).max, np.s_[MARGIN:-MARGIN, MARGIN:-MARGIN]
    if "camera" in path.name:
        pixels = np.interp(pixels, CONTRAST_CURVE, LEVELS)
    if is_blind:
        shift = skimage.registration.phase_cross_correlation(
            expected[..., 1], pixels[..., 1], upsample_factor=8, normalization=None
        )[0]
        pixels = ndimage.shift(pixels, (*shift, 0), mode="nearest").clip(0, 1)
    return peak_signal_noise_ratio(expected[inner], pixels[inner], data_range=1)


def compare_formats(directory, name, full_well_count, is_blind):
    rng = np.random.default_rng([SCENES.index(name), full_well_count])
    scene, psf = load_scene(name), make_shake_psf(SHAKE_EXTENT, rng)
    expected = encode_srgb(scene.clip(0, 1))[MARGIN:-MARGIN, MARGIN:-MARGIN]
    write_files(directory, scene, psf, full_well_count, rng)
    options = JobOptions(RestoreOptions(psf=None if is_blind else psf))
    scores = [measure_psnr(directory / "plain.jpg", expected, False)]
    for source in ("plain.jpg", "camera.jpg", "photo.dng"):
        target = directory / f"{name}-{full_well_count}-{source}.png"
        run_job(Job(directory / source, target), options)
        scores.append(measure_psnr(target, expected, is_blind))
    return scores


def main():
    arguments = [argument for argument in sys.argv[1:] if argument != "--blind"]
    print("scene      electrons  input  plain camera    RAW  RAW − plain, camera")
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(arguments[0] if arguments else temporary_directory)
        for count in FULL_WELL_COUNTS:
            rows = [compare_formats(directory, n, count, "--blind" in sys.argv) for n in SCENES]
            for name, row in zip((*SCENES, "mean"), (*rows, np.mean(rows, 0)), strict=True):
                scores = "".join(
                    f"{score:7.2f}" for score in (*row, row[3] - row[1], row[3] - row[2])
                )
                print(f"{name:10} {count:9}{scores}", flush=True)


if __name__ == "__main__":
    main()
