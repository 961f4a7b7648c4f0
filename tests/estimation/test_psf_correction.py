import numpy as np
import pytest
import torch
from scenes import SHAKE_PSF, apply_blur, compute_psnr, load_photo
from scipy import ndimage

import unblur
from unblur.core.normalization import Normalization
from unblur.core.options import RestoreOptions
from unblur.core.planes import Plane
from unblur.estimation import parameters
from unblur.estimation.blind.support import compute_centroid
from unblur.estimation.patches import NormalizedPatches
from unblur.estimation.psf_correction import correct_psf
from unblur.psf.geometry import compute_psf_distance
from unblur.psf.parametric import make_gaussian_psf, make_motion_psf

SCENE = load_photo(256, grey=True)
# The same trajectory and centroid, with a velocity that varies along it.
TRUE_PSF = SHAKE_PSF * np.linspace(0.75, 1.25, SHAKE_PSF.shape[1])
TRUE_PSF = ndimage.shift(
    TRUE_PSF,
    np.subtract(ndimage.center_of_mass(SHAKE_PSF), ndimage.center_of_mass(TRUE_PSF)),
    order=1,
)
TRUE_PSF /= TRUE_PSF.sum()


@pytest.fixture
def run_correction(denoiser, cpu):
    def run(y, psf):
        psf = torch.tensor(psf).float()
        patches = NormalizedPatches.from_values(torch.tensor(y)[None, None], Normalization(0, 1))
        return correct_psf(patches, psf, 1.0, torch.full((1, 5), 0.004), denoiser, cpu)

    return run


def test_restore_applies_and_reports_correction(monkeypatch):
    y, truth = apply_blur(SCENE, TRUE_PSF, noise=0.002)
    result = unblur.restore(y, SHAKE_PSF)
    monkeypatch.setattr(parameters, "correct_psf", lambda *_: None)
    assert (
        compute_psnr(result.image, truth)
        > compute_psnr(unblur.restore(y, SHAKE_PSF).image, truth) + 0.3
    )
    assert compute_psf_distance(TRUE_PSF, result.psf) < compute_psf_distance(TRUE_PSF, SHAKE_PSF)
    assert "corrected by" in result.blur

    psf = torch.tensor(result.psf)
    assert psf.min() >= 0
    assert compute_centroid(psf) == pytest.approx(
        compute_centroid(torch.tensor(SHAKE_PSF)), abs=0.05
    )


def test_estimate_parameters_corrects_each_psf_once_on_structured_plane(monkeypatch, denoiser, cpu):
    y = apply_blur(SCENE[:128, :128], noise=0.002)[0][None]
    noise = np.random.default_rng(0).normal(0.5, 0.002, y.shape).astype(np.float32)
    pixels = [np.full_like(y, np.nan), noise, y, np.ones_like(y)]
    planes = [Plane(values, channel=channel) for values in pixels for channel in (0, 1)]
    references = []

    def record_reference(patches, psf, *_):
        references.append(patches.x)
        return psf.flip(0)

    monkeypatch.setattr(parameters, "correct_psf", record_reference)
    psfs = [SHAKE_PSF, SHAKE_PSF.T.copy()]
    estimates = parameters.estimate_parameters(planes, psfs, RestoreOptions(gamma=1), denoiser, cpu)
    assert [np.corrcoef(x.flatten(), y.flatten())[0, 1] > 0.99 for x in references] == [True] * 2
    for plane, estimate in zip(planes, estimates, strict=True):
        assert compute_psf_distance(psfs[plane.channel][::-1], estimate.psf.numpy()) < 1e-5


@pytest.mark.parametrize(("degrees", "is_exact"), [(30, True), (36, False)])
def test_only_a_corrected_psf_raises_the_model_error(degrees, is_exact, denoiser, cpu):
    y = apply_blur(load_photo(160), make_motion_psf(11, degrees), noise=0.002)[0]
    plane = Plane(np.moveaxis(y, 2, 0))
    (estimate,) = parameters.estimate_parameters(
        [plane], [make_motion_psf(11, 30)], RestoreOptions(gamma=1), denoiser, cpu
    )
    assert (estimate.noise_levels[0, 2] < 0.006) == is_exact


@pytest.mark.parametrize("prior", [None, "bundled"])
def test_grey_model_error_is_raised_unless_the_teacher_solves_it(prior, denoiser, cpu):
    plane = Plane(apply_blur(load_photo(80, grey=True), noise=0.002)[0][None])
    options = RestoreOptions(prior=prior, gamma=1)
    (estimate,) = parameters.estimate_parameters(
        [plane], [SHAKE_PSF], options, denoiser, cpu, has_roll=True
    )
    assert estimate.uses_teacher == (estimate.noise_levels[0, 0] < 0.015) == (prior is None)


@pytest.mark.parametrize("psf", [SHAKE_PSF, make_gaussian_psf(1.5), make_motion_psf(13, 30)])
def test_correct_psf_preserves_exact_psf(psf, run_correction):
    assert run_correction(apply_blur(SCENE[:160, :160], psf, noise=0.002)[0], psf) is None


def test_correct_psf_ignores_saturation_below_full_scale(run_correction):
    y = apply_blur(np.where(SCENE > 0.7, 3 * SCENE, SCENE)[:160, :160], noise=0.002)[0]
    assert run_correction(y.clip(max=0.9), SHAKE_PSF) is None


@pytest.mark.parametrize("missing_fraction", [0, 0.5, 1])
def test_correct_psf_ignores_constant_image(missing_fraction, run_correction):
    y = np.full((100, 100), 0.5, np.float32)
    y[np.random.default_rng(0).random(y.shape) < missing_fraction] = np.nan
    assert run_correction(y, SHAKE_PSF) is None
