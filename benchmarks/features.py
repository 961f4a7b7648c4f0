"""The seconds that each feature takes through each interface.

    python benchmarks/features.py SIZE [--features NAME ...] [--interfaces NAME ...]

Images are SIZE pixels a side, and the z-stack has as many voxels as three such images. The
directory holds two copies, and its time is for each. The page's time is that of its download.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import dask.array as da
import numpy as np
import photo_scenes
import tifffile
import volume
from common import SHAKE_PSF, apply_psf, make_mosaic, make_phone_photo, measure_time
from scipy import ndimage

import unblur
from unblur.core.options import RestoreOptions
from unblur.session.files import FileSession, Upload

FEATURES = ("given", "blind", "region", "varying", "detail", "uncertainty", "poisson", "3-d")
INTERFACES = ("python", "command", "directory", "dask", "page")
STACK_DEPTH = 24


def make_case(feature, size, directory):
    """The pixels, and the keywords of ``unblur.restore``."""
    rng, psf_path = np.random.default_rng(1), directory / "psf.npy"
    np.save(psf_path, volume.PSF if feature == "3-d" else SHAKE_PSF)
    if feature == "3-d":
        width = round(size * (3 / STACK_DEPTH) ** 0.5)
        specimen = volume.draw_specimen("fibres", (STACK_DEPTH, width, width), rng)
        return volume.simulate_stack(specimen, 500, rng)[0], {"psf": psf_path}
    if feature == "poisson":
        shape = np.add(SHAKE_PSF.shape, size - 1)
        stars = ndimage.gaussian_filter(2e4 * (rng.random(shape) < 1e-3), 0.7)
        counts = rng.poisson(50 + apply_psf(stars[..., None], SHAKE_PSF)[..., 0].clip(0))
        return counts.astype(np.float32), {"psf": psf_path, "method": "poisson"}
    if feature in ("region", "varying"):
        scene = make_mosaic(size, size) ** photo_scenes.GAMMA
        if feature == "varying":
            return photo_scenes.simulate_roll(scene, rng)[0], {}
        box = (size // 6, size // 6, 2 * size // 3, 2 * size // 3)
        return photo_scenes.simulate_subject(scene, rng, True)[0], {"region": box}
    keywords = {"detail": {"detail": 1}, "uncertainty": {"uncertainty": True}}.get(feature, {})
    photo = make_phone_photo(size, size, SHAKE_PSF)[0]
    return photo, keywords | ({} if feature == "blind" else {"psf": psf_path})


def run_command(source, target, keywords):
    arguments = [source, "-o", target]
    for name, value in keywords.items():
        if name == "uncertainty":
            value = target.with_stem("std")
        arguments += [f"--{name}", ",".join(map(str, value)) if name == "region" else value]
    command_line = [sys.executable, "-m", "unblur", *map(str, arguments)]
    subprocess.run(command_line, check=True, capture_output=True)


def measure_feature(feature, size, interfaces, directory):
    pixels, keywords = make_case(feature, size, directory)
    (input_directory := directory / "inputs").mkdir()
    tifffile.imwrite(path := input_directory / "first.tif", pixels)
    shutil.copy(path, input_directory / "second.tif")

    def download_result():
        session = FileSession(directory, [Upload(path, path.name)])
        session.restore_files(RestoreOptions(**keywords), lambda _: None)

    functions = {
        "python": lambda: unblur.restore(pixels, **keywords),
        "command": lambda: run_command(path, directory / "out.tif", keywords),
        "directory": lambda: run_command(input_directory, directory / "out", keywords),
        "dask": lambda: unblur.restore(da.from_array(pixels, 512), **keywords).image.compute(),
        "page": download_result,
    }
    for name in interfaces:
        if (name, feature) == ("directory", "uncertainty"):  # the command takes it for one file
            yield "n/a"
        else:
            yield f"{measure_time(functions[name])[0] / (2 if name == 'directory' else 1):.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", type=int)
    parser.add_argument("--features", nargs="+", choices=FEATURES, default=FEATURES)
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES)
    arguments = parser.parse_args()
    unblur.restore(np.random.default_rng(0).random((64, 64)), SHAKE_PSF)  # loads the libraries
    print("| Feature |", " | ".join(arguments.interfaces), "|")
    for feature in arguments.features:
        with tempfile.TemporaryDirectory() as directory:
            times = measure_feature(feature, arguments.size, arguments.interfaces, Path(directory))
            print(f"| {feature} |", " | ".join(times), "|", flush=True)


if __name__ == "__main__":
    main()
