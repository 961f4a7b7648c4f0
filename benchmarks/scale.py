"""The cost of many files, and of Dask arrays of two sizes.

python benchmarks/scale.py
"""

import multiprocessing
import subprocess
import sys
import tempfile
from pathlib import Path

import dask.array as da
import numpy as np
from common import SHAKE_PSF, get_peak_memory, make_blurred_image, measure_time
from PIL import Image

import unblur

MEMORY_REPORTING_MAIN = """
import atexit, unblur.cli
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
unblur.cli.main()
"""


def to_uint8(y):
    return np.rint(255 * y.clip(0, 1)).astype(np.uint8)


def measure_command(*arguments):
    """Seconds and peak memory of one run."""
    command_line = [sys.executable, "-c", MEMORY_REPORTING_MAIN, *map(str, arguments)]
    seconds, output = measure_time(lambda: subprocess.check_output(command_line, text=True))
    return seconds, int(output.split()[-1]) * 1024 / 1e9


def measure_directories(root):
    strip = to_uint8(make_blurred_image(256, 256 + 8 * 200))
    images = [strip[:, 8 * n : 8 * n + 256] for n in range(200)]
    np.save(root / "psf.npy", SHAKE_PSF)
    print(f"--help: {measure_command('--help')[0]:.2f} s")
    for count in (1, 20, 200):
        (directory := root / str(count)).mkdir()
        for n, image in enumerate(images[:count]):
            Image.fromarray(image).save(directory / f"{n}.png")
        seconds, memory = measure_command(
            directory, "--psf", root / "psf.npy", "-o", root / f"out{count}"
        )
        restore_time = measure_time(
            lambda count=count: [unblur.restore(p, SHAKE_PSF) for p in images[:count]]
        )[0]
        print(
            f"{count} files of 256²: {seconds:.1f} s, {memory:.2f} GB; "
            f"restore alone {restore_time:.1f} s",
            flush=True,
        )


def restore_zarr(source):
    def restore_and_store():
        lazy = unblur.restore(da.from_zarr(source), SHAKE_PSF).image
        lazy.to_zarr(source.with_suffix(".out"))

    unblur.restore(np.eye(64), SHAKE_PSF)
    return measure_time(restore_and_store)[0], get_peak_memory()


def measure_zarr_arrays(root):
    block = da.from_array(to_uint8(make_blurred_image(2048, 2048)[..., 1]), 1024)
    for count in (1, 10):
        da.tile(block, (count, 1)).to_zarr(source := root / f"{count}.zarr")
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            seconds, memory = pool.apply(restore_zarr, [source])
        print(
            f"Zarr of {count * block.size / 1e6:.0f} megapixels: {seconds:.1f} s, {memory:.2f} GB",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        measure_directories(Path(temporary_directory))
        measure_zarr_arrays(Path(temporary_directory))
