import numpy as np
import pytest
import torch
from scenes import apply_blur, load_photo
from scipy import ndimage

from unblur.core.options import RestoreOptions
from unblur.core.planes import Plane
from unblur.estimation.patches import NormalizedPatches
from unblur.estimation.photon_noise import estimate_photon_noise
from unblur.estimation.photons import has_shot_noise
from unblur.estimation.sample import PlaneSample
from unblur.psf.parametric import make_gaussian_psf

PSF = make_gaussian_psf(1.5)


def to_patches(y):
    return NormalizedPatches(torch.tensor(y).float()[None, None])


@pytest.mark.parametrize(("encoding", "expected"), [("linear", True), ("gamma", False)])
def test_has_shot_noise_requires_linear_counts(encoding, expected):
    rate = apply_blur(load_photo(256, grey=True) ** 2.2, make_gaussian_psf(3), 0)[0].clip(0) + 0.01
    y = np.random.default_rng(0).poisson(200 * rate) / 200
    assert has_shot_noise(to_patches(y if encoding == "linear" else y ** (1 / 2.2))) == expected


def test_has_shot_noise_rejects_white_noise():
    assert not has_shot_noise(to_patches(apply_blur(load_photo(256, grey=True), PSF, 0.02)[0]))


def draw_scene(kind):
    rng, (rows, columns) = np.random.default_rng(0), np.indices((160, 160))
    scene = 100 + 0.5 * rows * ("slope" in kind)
    if "stars" in kind:
        scene[tuple(rng.integers(0, 160, (2, 25)))] += rng.uniform(1000, 8000, 25)
    if "galaxy" in kind:
        scene += 30 * np.exp(-np.hypot(rows - 70, columns - 90) / 10)
    if "lines" in kind:
        scene[20::40] += 3000
    if "cells" in kind:
        scene += 400 * (ndimage.gaussian_filter(rng.normal(size=scene.shape), 8) > 0)
    if "photo" in kind:
        scene += 1000 * load_photo(160, grey=True)
    return rng.poisson(ndimage.convolve(scene, PSF)).astype(np.float32)


def make_sample(y, **options):
    return PlaneSample.from_plane(Plane(y[None]), PSF, RestoreOptions(**options))


@pytest.mark.parametrize("kind", ["empty", "stars", "galaxy", "stars, galaxy, slope"])
def test_needs_photometry_accepts_sources_on_a_sky(kind):
    assert make_sample(draw_scene(kind)).needs_photometry
    assert not make_sample(draw_scene(kind), prior="bundled").needs_photometry


@pytest.mark.parametrize("kind", ["lines", "cells", "cells, stars", "photo"])
def test_needs_photometry_rejects_edges_and_lines(kind):
    assert not make_sample(draw_scene(kind)).needs_photometry


def test_is_photon_data_excludes_the_display_range():
    rate = apply_blur(load_photo(256, grey=True) ** 2.2, make_gaussian_psf(3), 0)[0].clip(0) + 0.01
    y = np.random.default_rng(0).poisson(900 * rate).astype(np.float32)
    assert make_sample(y).is_photon_data
    assert not make_sample(y / 900).is_photon_data
    assert make_sample(y / 900, gain=900).is_photon_data


@pytest.mark.parametrize("given_slope", [None, 0.5, 50])
def test_estimate_photon_noise_finds_the_gain_unless_a_plausible_one_is_given(given_slope):
    rng, radius = np.random.default_rng(0), np.hypot(*np.indices((200, 200)) - 100)
    photons = rng.poisson(40 + 4000 * np.exp(-((radius / 25) ** 2)))
    y = 500 + photons / 2 + rng.normal(0, 2, radius.shape)
    noise = estimate_photon_noise(to_patches(y).x, 0, given_slope, None)
    assert float(noise.sky_variance) == pytest.approx(40 / 4 + 4, rel=0.15)
    assert float(noise.slope) == pytest.approx(0.5, rel=1e-6 if given_slope == 0.5 else 0.25)
