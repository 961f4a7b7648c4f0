"""Time and memory, beside deepinv's solvers and scikit-image.

    python benchmarks/speed.py [peers] [diffpir] [sizes]

The peers' networks have random weights, which take the same time as trained ones.
"""

import multiprocessing
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from common import SHAKE_PSF, get_peak_memory, make_blurred_image, measure_time
from skimage import restoration

import unblur


def build_deepinv_problem(size):
    import deepinv

    psf = torch.tensor(SHAKE_PSF).float()[None, None]
    noise = deepinv.physics.GaussianNoise(0.01)
    physics = deepinv.physics.BlurFFT((3, size, size), psf, noise_model=noise)
    y = make_blurred_image(size, size)
    return deepinv, y, torch.tensor(y).permute(2, 0, 1)[None], physics


def print_times(times):
    unblur_time = next(iter(times.values()))
    for name, seconds in times.items():
        print(f"{name:34}{seconds:8.2f} s {seconds / unblur_time:7.2f}×", flush=True)


@torch.no_grad()
def measure_peers():
    deepinv, y, tensor, physics = build_deepinv_problem(512)
    dpir = deepinv.optim.DPIR(0.01, denoiser=deepinv.models.DRUNet(pretrained=None))
    ram, planes = deepinv.models.RAM(pretrained=False), np.moveaxis(y, 2, 0)
    fast_methods = {
        "unblur, 512²": lambda: unblur.restore(y, SHAKE_PSF),
        "unblur, detail 1": lambda: unblur.restore(y, SHAKE_PSF, detail=1),
        "unblur, wiener": lambda: unblur.restore(y, SHAKE_PSF, method="wiener"),
        "scikit-image wiener": lambda: [restoration.wiener(p, SHAKE_PSF, 0.01) for p in planes],
        "scikit-image richardson_lucy": lambda: [
            restoration.richardson_lucy(p, SHAKE_PSF) for p in planes
        ],
    }
    slow_methods = {
        "deepinv RAM": lambda: ram(tensor, physics),
        "deepinv DPIR": lambda: dpir(tensor, physics),
    }
    times = {name: [] for name in fast_methods | slow_methods}
    for slow_name in (*slow_methods, None):  # interleaved, since the load varies
        for name, function in fast_methods.items():
            times[name] += [measure_time(function)[0] for _ in range(2)]
        if slow_name:
            times[slow_name].append(measure_time(slow_methods[slow_name])[0])
    print_times({name: np.median(seconds) for name, seconds in times.items()})


@torch.no_grad()
def measure_diffpir():
    deepinv, y, tensor, physics = build_deepinv_problem(256)
    sampler = deepinv.sampling.DiffPIR(deepinv.models.DiffUNet(pretrained=None), deepinv.optim.L2())
    unblur_time = measure_time(lambda: unblur.restore(y, SHAKE_PSF, detail=1), 5)[0]
    print_times(
        {
            "unblur, detail 1, 256²": unblur_time,
            "deepinv DiffPIR": measure_time(lambda: sampler(tensor, physics))[0],
        }
    )


def measure_size(path):
    y = np.load(path)
    unblur.restore(y[:64, :64], SHAKE_PSF)
    seconds, _ = measure_time(lambda: unblur.restore(y, SHAKE_PSF, full_resolution=True))
    return seconds, get_peak_memory()


def measure_sizes():
    """Each size in a new process, so that its peak memory is its own, and all on the full grid."""
    for height, width in ((1264, 1896), (4000, 6000), (1264, 1896)):  # the load varies
        with (
            tempfile.TemporaryDirectory() as directory,
            multiprocessing.get_context("spawn").Pool(1) as pool,
        ):
            np.save(path := Path(directory, "y.npy"), make_blurred_image(height, width))
            seconds, memory = pool.apply(measure_size, [path])
        rate = seconds / (height * width / 1e6)
        print(
            f"{width}×{height}: {seconds:.2f} s, {rate:.2f} s per megapixel, {memory:.2f} GB",
            flush=True,
        )


if __name__ == "__main__":
    for name in sys.argv[1:] or ("peers", "diffpir", "sizes"):
        {"peers": measure_peers, "diffpir": measure_diffpir, "sizes": measure_sizes}[name]()
