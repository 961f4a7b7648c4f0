import numpy as np
import pytest
import torch
from scenes import SHAKE_PSF, apply_blur, compress_jpeg, compute_psnr, load_photo, to_uint8
from skimage import data

import unblur
from unblur.core.normalization import Normalization
from unblur.estimation.patches import NormalizedPatches
from unblur.estimation.probe import ProbePatch
from unblur.psf.parametric import make_gaussian_psf, make_motion_psf


def make_case(kind, seed):
    """A blurred crop, its PSF, the sharp crop and the true gamma."""
    rng = np.random.default_rng(seed)
    psf = make_motion_psf(rng.uniform(9, 15), rng.uniform(0, 180)) if seed % 2 else SHAKE_PSF
    top, left = rng.integers(0, 150, 2)
    scene = (data.coffee, data.astronaut)[seed // 2 % 2]()[top : top + 140, left + 150 : left + 290]
    gamma = 2.2 if kind == "white noise" else 1
    y, expected = (x.clip(0) ** (1 / gamma) for x in apply_blur((scene / 255) ** gamma, psf, 0))
    y = rng.normal(y, 0.02) if kind == "white noise" else compress_jpeg(y, 75) / 255
    return y, psf, expected, gamma


@pytest.mark.parametrize("kind", ["white noise", "jpeg"])
def test_estimated_gamma_always_improves_and_typically_matches_the_true_one(kind):
    losses = []
    for seed in range(7):
        y, psf, expected, gamma = make_case(kind, seed)
        result = unblur.restore(y, psf)
        reference = result if result.gamma == gamma else unblur.restore(y, psf, gamma=gamma)
        estimated, given = (compute_psnr(r.image, expected) for r in (result, reference))
        assert estimated > compute_psnr(y, expected)
        losses.append(given - estimated)
    assert np.median(losses) < 0.1


def test_gamma_of_a_bright_photo_is_not_hidden_by_its_offset():
    linear, _ = apply_blur((0.6 + 0.4 * load_photo(200)) ** 2.2, noise=0.001)
    assert unblur.restore(to_uint8(linear ** (1 / 2.2)), SHAKE_PSF).gamma > 1.6


def test_ambiguous_gamma_of_scientific_data_is_one():
    y, _ = apply_blur(4000 * load_photo(128, grey=True), make_gaussian_psf(1.5), noise=40)
    assert unblur.restore(y, "gaussian:1.5").gamma == 1


def test_probe_patch_has_most_gradient_energy():
    textured = torch.tensor(load_photo(64, grey=True))[None, None]
    x = torch.cat([torch.full_like(textured, 0.5), textured, textured / 2])
    assert torch.equal(ProbePatch.from_patches(NormalizedPatches(x)).y, textured)


def test_probe_problem_marks_clipped_pixels_on_requested_device(cpu):
    values = torch.linspace(0, 300, 64).clamp(max=255).expand(1, 1, 64, 64)
    probe = ProbePatch.from_patches(NormalizedPatches.from_values(values, Normalization(0, 255)))
    problem = probe.build_problem(torch.ones(1, 1), 1, 0.01, cpu)
    assert torch.equal(problem.clipped_mask > 0, values >= 0.98 * 255)
    meta = torch.device("meta")
    problem = ProbePatch(values, None, None).build_problem(torch.ones(1, 1), 1, 0.01, meta)
    assert problem.measurement.device == problem.operator.otf_power.device == meta
