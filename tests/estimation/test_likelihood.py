import numpy as np
import pytest
import torch
from scenes import SHAKE_PSF, apply_blur, load_photo

from unblur.estimation.blind.families import select_psf_model
from unblur.estimation.blind.likelihood import WhittleLikelihood
from unblur.psf.geometry import compute_psf_distance, pad_psf
from unblur.psf.parametric import make_disk_psf, make_motion_psf

PSFS = [
    SHAKE_PSF,
    make_disk_psf(4),
    make_disk_psf(5),
    make_motion_psf(13, 30),
    make_motion_psf(13, 50),
]


def build_likelihood(psf):
    y = apply_blur(load_photo(256, grey=True), psf, 0.003)[0]
    return WhittleLikelihood(torch.tensor(y)[None, None])


def score_psfs(likelihood, psfs):
    return [likelihood.compute_log_ratio(torch.tensor(psf.copy()).float()) for psf in psfs]


@pytest.mark.parametrize("index", range(len(PSFS)))
def test_likelihood_is_highest_for_true_psf(index):
    scores = score_psfs(build_likelihood(PSFS[index]), PSFS)
    assert np.argmax(scores) == index
    assert scores[index] > 0.05


def test_likelihood_rejects_blur_for_sharp_image():
    assert max(score_psfs(build_likelihood(np.ones((1, 1))), PSFS)) < 0


def test_likelihood_is_invariant_to_psf_phase():
    psfs = [SHAKE_PSF, SHAKE_PSF[::-1, ::-1], np.pad(SHAKE_PSF, (0, 4))]
    expected, *scores = score_psfs(build_likelihood(SHAKE_PSF), psfs)
    assert scores == pytest.approx([expected] * 2, abs=1e-3)


def test_select_psf_model_replaces_noisy_disk():
    disk = make_disk_psf(4)
    noisy = pad_psf(disk, (13, 13)) * np.random.default_rng(0).uniform(0.5, 1.5, (13, 13))
    psf = select_psf_model(torch.tensor(noisy / noisy.sum()).float(), build_likelihood(disk), 10)
    assert compute_psf_distance(disk, psf.numpy()) < 0.05


def test_select_psf_model_keeps_camera_shake():
    psf = torch.tensor(SHAKE_PSF).float()
    assert select_psf_model(psf, build_likelihood(SHAKE_PSF), 10) is psf
