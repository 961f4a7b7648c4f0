"""3-D deconvolution beside RedLionfish's CPU mode, and its peak memory.

pip install --no-deps --target /tmp/redlionfish RedLionfish
OMP_NUM_THREADS=1 PYTHONPATH=/tmp/redlionfish python benchmarks/volume.py peer
OMP_NUM_THREADS=1 python benchmarks/volume.py memory
"""

import argparse
import itertools
import time
from unittest import mock

import numpy as np
from common import get_peak_memory
from scipy import signal

import unblur
from unblur.psf.optical import Microscope, make_optical_psf
from unblur.solvers.volume import VolumeSolver
from unblur.training import volume_scenes

VOXEL_SIZE = (220, 95, 95)
PSF = make_optical_psf(Microscope("widefield", 1.25, 560, 1.4, 500, 1), VOXEL_SIZE, (28, 44, 44))
ASPECT = VOXEL_SIZE[0] / VOXEL_SIZE[1]
PEER_ITERATION_COUNTS = (2, 5, 10, 20, 40, 80, 160, 320, 640, 1280)


def draw_specimen(kind, shape, rng):
    """Fibres or textured cells that extend one PSF radius beyond a stack of ``shape``."""
    shape = tuple(np.add(shape, PSF.shape) - 1)
    if kind == "fibres":
        return volume_scenes.draw_fibres(rng, shape, ASPECT).clip(0)
    texture = np.exp(0.4 * volume_scenes.draw_field(rng, shape, 2.5, ASPECT))
    return volume_scenes.draw_ellipsoids(rng, shape, ASPECT) * texture


def simulate_stack(specimen, peak_count, rng, is_isolated=False):
    """A stack with shot noise, and its truth. An isolated specimen fades out before the borders."""
    window = tuple(slice(n // 2, -(n // 2)) for n in PSF.shape)
    if is_isolated:
        for axis, (length, psf_length) in enumerate(zip(specimen.shape, PSF.shape, strict=True)):
            distance = np.abs(np.arange(length) - length / 2) / (length - psf_length)
            specimen = specimen * ((0.35 - distance) * 10).clip(0, 1).reshape(-1, *[1] * (2 - axis))
    blurred = signal.fftconvolve(specimen, PSF.astype(np.float32), "valid").clip(0)
    scale, background = peak_count / blurred.max(), 0.01 * peak_count
    stack = rng.poisson(blurred * scale + background).astype(np.float32)
    return stack, specimen[window] * scale + background


def compute_snr(volume, expected):
    return float(10 * np.log10(expected.var() / np.mean((volume - expected) ** 2)))


def run_peer(stack, expected):
    """RedLionfish's best SNR, chosen with the ground truth, with its iterations and CPU time."""
    from RedLionfishDeconv import doRLDeconvolutionFromNpArrays

    best = (-np.inf, 0, 0.0)
    for count in PEER_ITERATION_COUNTS:
        start = time.process_time()
        restored = doRLDeconvolutionFromNpArrays(stack, PSF, niter=count, method="cpu")
        seconds = time.process_time() - start
        # Its back projection moves the result by one voxel along axes of even length.
        shifts = itertools.product((-1, 0, 1), repeat=3)
        snr = max(compute_snr(np.roll(restored, shift, (0, 1, 2)), expected) for shift in shifts)
        if snr < best[0] + 0.02:
            break
        best = (snr, count, seconds)
    return best


def run_unblur(stack, expected):
    """The CPU time since the call and the SNR, after each step and for the result."""
    iterate, trace, excluded = VolumeSolver.iterate, [], 0.0
    copies = []

    def record_estimates(solver, network):
        nonlocal excluded
        for estimate in iterate(solver, network):
            now = time.process_time()
            copies.append((now - start - excluded, estimate.numpy().copy()))
            excluded += time.process_time() - now
            yield estimate
        # The solver's units map linearly to the stack's.
        slope, offset = np.polyfit(solver.problem.y.flatten()[::7], stack.ravel()[::7], 1)
        now = time.process_time()
        trace.extend((t, compute_snr(x * slope + offset, expected)) for t, x in copies)
        excluded += time.process_time() - now

    with mock.patch.object(VolumeSolver, "iterate", record_estimates):
        start = time.process_time()
        restored = unblur.restore(stack, PSF).image
        seconds = time.process_time() - start - excluded
    return [*trace, (seconds, compute_snr(restored, expected))]


def compare_with_peer(shape):
    unblur.restore(np.random.default_rng(0).poisson(9, (16, 48, 48)), PSF)  # loads the libraries
    print("| Stack | RedLionfish at its best | unblur passes that | Time ratio | unblur's result |")
    print("|---|---|---|---|---|")
    cases = itertools.product((True, False), ("fibres", "cells"), (100, 2000))
    for is_isolated, kind, peak_count in cases:
        rng = np.random.default_rng(7)
        specimen = draw_specimen(kind, shape, rng)
        stack, expected = simulate_stack(specimen, peak_count, rng, is_isolated)
        peer_snr, count, peer_seconds = run_peer(stack, expected)
        trace = run_unblur(stack, expected)
        seconds = next((t for t, snr in trace if snr >= peer_snr), np.inf)
        print(
            f"| {'Isolated' if is_isolated else 'Cropped'} {kind}, {peak_count} photons "
            f"| {peer_snr:.1f} dB, {count} iterations, {peer_seconds:.2f} s | {seconds:.2f} s "
            f"| {seconds / peer_seconds:.2f} | {trace[-1][1]:.1f} dB, {trace[-1][0]:.1f} s |",
            flush=True,
        )


def measure_memory(shape):
    rng = np.random.default_rng(7)
    block = simulate_stack(draw_specimen("cells", (shape[0], 128, 128), rng), 500, rng)[0]
    padding = [(0, length - n) for length, n in zip(shape, block.shape, strict=True)]
    stack = np.pad(block.astype(np.uint16), padding, "symmetric")
    spec = "widefield:na=1.25,wavelength=560,index=1.4"
    start = time.process_time()
    result = unblur.restore(stack, spec, voxel_size=VOXEL_SIZE, dtype=np.float32)
    seconds = time.process_time() - start
    print(f"{shape}, PSF {result.psf.shape}: {seconds:.0f} s of CPU, {get_peak_memory():.2f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["peer", "memory"])
    parser.add_argument("--shape", type=int, nargs=3, metavar=("Z", "Y", "X"))
    arguments = parser.parse_args()
    if arguments.benchmark == "peer":
        compare_with_peer(arguments.shape or (32, 96, 96))
    else:
        measure_memory(arguments.shape or (64, 512, 512))
