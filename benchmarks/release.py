"""Blind restoration beside another version of unblur, given by the path of its ``src`` directory.

    python benchmarks/release.py OTHER_SRC DIRECTORY_OF_SHARP_PHOTOS

Each case runs this version before and after the other one, since the machine's load varies. Its
outputs are left in the working directory. PSNR is of the green channel at the best alignment.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from common import make_phone_photo, measure_time
from photo_scenes import GAMMA, measure_psnr
from PIL import Image

from unblur.simulation.samples import make_camera_shake_psf

PSF_SEED = 7
TIMED_ESTIMATION = """
import sys, time, imagecodecs, unblur
image, estimate_psf = imagecodecs.imread(sys.argv[1]), unblur.estimate_psf
start_time = time.perf_counter()
estimate_psf(image)
print(time.perf_counter() - start_time)
"""


def run_python(source_directory, *arguments):
    environment = os.environ | {"PYTHONPATH": str(source_directory)}
    return subprocess.check_output([sys.executable, *arguments], env=environment)


def time_estimation(source_directory, path, _):
    return float(run_python(source_directory, "-c", TIMED_ESTIMATION, path))


def time_command(source_directory, path, output):
    arguments = ("-m", "unblur", path, "-o", output, "--overwrite")
    return measure_time(lambda: run_python(source_directory, *arguments))[0]


def main(other_source, photo_directory):
    own_source = Path(__file__).parents[1] / "src"
    for name, shape, span, time_version in (
        ("estimation", (864, 1152), 30, time_estimation),
        ("sharp", (3000, 4000), 0, time_command),
        ("shaken", (3000, 4000), 60, time_command),
    ):
        psf = make_camera_shake_psf(span, seed=PSF_SEED) if span else np.pad([[1.0]], 1)
        photo, expected = make_phone_photo(*shape, psf, photo_directory)
        pixels = photo if span else np.rint(255 * expected).astype(np.uint8)
        Image.fromarray(pixels).save(path := f"{name}.jpg", quality=92)
        outputs = {own_source: f"{name}-own.jpg", other_source: f"{name}-other.jpg"}
        before, other, after = (
            time_version(source, path, outputs[source])
            for source in (own_source, other_source, own_source)
        )
        ratio = 2 * other / (before + after)
        print(f"{name}: {before:.1f} and {after:.1f} s against {other:.1f} s, {ratio:.1f}×")
        for output in (path, *outputs.values()) if time_version is time_command else ():
            green = np.asarray(Image.open(output))[..., 1:2].astype(np.float32)
            psnr = measure_psnr(green, expected[..., 1:2] ** GAMMA, True, 64)
            print(f"  {output}: {psnr:.2f} dB", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
