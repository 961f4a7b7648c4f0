from dataclasses import replace
from unittest.mock import Mock, patch

import numpy as np
import pytest
import torch
from scenes import compress_jpeg, compute_psnr, to_uint8
from scipy import ndimage
from skimage import data

import unblur
from unblur.core.devices import isolate_torch_state
from unblur.core.normalization import Normalization
from unblur.estimation.blind import uniform
from unblur.estimation.blind.hypotheses import BlurSearch, Hypothesis
from unblur.estimation.blind.pyramid import PyramidLevel
from unblur.estimation.blind.roll import estimate_roll
from unblur.estimation.blind.scoring import Candidate, PsfScorer
from unblur.estimation.blind.streaks import find_streak_psfs
from unblur.estimation.blind.support import rescale_psf
from unblur.estimation.blind.trajectory import HARMONIC_COUNT, Trajectory
from unblur.pipeline import tile
from unblur.psf.geometry import compute_psf_distance
from unblur.psf.parametric import make_disk_psf, make_motion_psf, make_shake_psf

SCENE = data.gravel()[:176, :208] / 255
ROWS, COLUMNS = np.indices(SCENE.shape)
SUBJECT = np.hypot(ROWS - 88, COLUMNS - 104) < 58


def add_noise(x):
    return np.random.default_rng(0).normal(x, 0.004).astype(np.float32)


def blur_subject(psf):
    blurred, coverage = (ndimage.convolve(x, psf) for x in (SUBJECT * SCENE, 1.0 * SUBJECT))
    return add_noise(blurred + (1 - coverage) * SCENE)


def build_level(y):
    return PyramidLevel.from_values(torch.tensor(y)[None, None], Normalization(0, 1))


def test_blind_restore_sharpens_subject_and_preserves_background():
    y = blur_subject(make_disk_psf(3.5))
    result = unblur.restore(y)
    assert result.blur.startswith("found defocus")
    assert compute_psnr(result.image, SCENE) > compute_psnr(y, SCENE) + 1
    is_far = ndimage.distance_transform_edt(~SUBJECT) > 20
    np.testing.assert_array_equal(result.image[is_far], y[is_far])
    np.testing.assert_array_equal(unblur.restore(y, result.psf_field).image, result.image)


def test_region_and_family_confine_the_estimate():
    y = blur_subject(make_motion_psf(11, 40))
    result = unblur.restore(y, region=(40, 24, 128, 128), blur="motion")
    assert compute_psf_distance(make_motion_psf(11, 40), result.psf) < 0.4
    assert compute_psnr(result.image, SCENE) > compute_psnr(y, SCENE) + 1
    assert 0.5 < result.confidence <= 1


@pytest.mark.parametrize("psf", ["none", "gaussian:0.8", "disk:5"])
@pytest.mark.parametrize("seed", range(2))
def test_region_leaves_pixels_beyond_psf_radius_unchanged(psf, seed):
    rng = np.random.default_rng(seed)
    y = rng.normal(SCENE[:50, :61], 0.05)
    region = np.zeros(y.shape, bool)
    top, left = rng.integers(0, 25, 2)
    region[top : top + 21, left : left + 26] = True
    result = unblur.restore(y, psf, region=region, noise=0.05)
    is_far = ndimage.distance_transform_edt(~region) > len(result.psf) // 2
    np.testing.assert_array_equal(result.image[is_far], y[is_far])
    assert (result.image != y)[region].mean() > 0.9


def test_region_is_solved_on_its_bounding_box_about_as_well_as_uncropped():
    psf, inner = make_disk_psf(3), np.s_[70:110, 100:140]
    y = add_noise(ndimage.convolve(SCENE, psf))
    with patch.object(tile, "build_problem", wraps=tile.build_problem) as build_problem:
        confined = unblur.restore(y, psf, region=(90, 60, 60, 60), noise=0.01).image
    assert max(build_problem.call_args.args[0].shape) < 110
    with patch("unblur.pipeline.field.CONTEXT_SIZE", 999):
        uncropped = unblur.restore(y, psf, region=(90, 60, 60, 60), noise=0.01).image
    expected = compute_psnr(uncropped[inner], SCENE[inner])
    assert compute_psnr(confined[inner], SCENE[inner]) > expected - 0.3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"region": (70, 0, 5, 5)}, "holds no pixel of the 60×60 image"),
        ({"region": np.ones((5, 6), bool)}, r"not of shape \(5, 6\)"),
        ({"region": np.zeros((60, 60), bool)}, "empty mask"),
        ({"blur": "wobble"}, "blur must be one of motion"),
        ({"blur": "soft", "psf": "disk:2"}, "omit it, or omit psf"),
    ],
)
def test_restore_refuses_invalid_region_or_family(options, message):
    with pytest.raises(ValueError, match=message):
        unblur.restore(SCENE[:60, :60], **options)


@pytest.mark.parametrize("region", [(30, 30, 1, 1), (0, 0, 60, 3)])
def test_blind_restore_accepts_tiny_region(region):
    y = add_noise(SCENE[:64, :64])
    np.testing.assert_array_equal(unblur.restore(y, region=region).image[45:], y[45:])


def test_blind_restore_returns_clean_photo_unchanged():
    photo = compress_jpeg(data.coffee()[100:300, 200:440] / 255, 95)
    result = unblur.restore(photo)
    assert result.blur == "no blur found"
    np.testing.assert_array_equal(result.image, photo)
    assert (unblur.restore(photo[:64, :64], "none", noise=4).image != photo[:64, :64]).any()


def test_estimate_psf_finds_no_blur_in_heavy_correlated_noise():
    page = 0.3 + 0.25 * data.page()[:128, :160, None] / 255
    noise = np.random.default_rng(0).normal(0, 0.3, (128, 160, 3))
    photo = to_uint8(page + ndimage.gaussian_filter(noise, (0.6, 0.6, 0)))
    assert unblur.estimate_psf(photo).shape == (1, 1)


def test_psf_scorer_ranks_true_psf_first():
    psf = make_shake_psf(15, np.random.default_rng(3))
    scorer = PsfScorer(build_level(add_noise(ndimage.convolve(SCENE, psf))))
    scores = [
        scorer.score_psf(torch.tensor(candidate.copy()).float()).score
        for candidate in (psf, psf.T, make_disk_psf(5))
    ]
    assert scores[0] > 2 + max(scores[1:])


def test_find_streak_psfs_recovers_trajectory():
    rng = np.random.default_rng(0)
    psf, lamps = make_shake_psf(17, rng), np.zeros(SCENE.shape)
    lamps[30::55, 30::60] = rng.uniform(10, 60, (3, 3))
    linear = ndimage.convolve(0.05 * SCENE + ndimage.gaussian_filter(lamps, 0.8), psf)
    level = build_level(to_uint8(linear ** (1 / 1.4)) / np.float32(255))
    estimate, streak_count = find_streak_psfs(level, 1)[0]
    assert streak_count >= 6
    assert compute_psf_distance(psf, rescale_psf(estimate, 1, recentre=True).numpy()) < 0.45


def test_roll_search_runs_in_the_callers_inference_mode():
    y = add_noise(ndimage.gaussian_filter(data.gravel()[:160, :160] / 255, 1))
    with patch("unblur.estimation.blind.roll.STEP_COUNT", 1), torch.inference_mode():
        result = isolate_torch_state()(lambda: estimate_roll(build_level(y), 2))()
    assert result is None or np.isfinite(result.evidence)


def test_uniform_shake_has_no_roll():
    psf = make_shake_psf(13, np.random.default_rng(1))
    y = add_noise(ndimage.convolve(data.camera()[60:260, 150:390] / 255, psf))
    assert estimate_roll(build_level(y), 3) is None


def test_roll_is_estimated_and_removed():
    scene = data.gravel()[:200, :240] / 255
    frames = [
        ndimage.rotate(scene, a, reshape=False, mode="mirror") for a in np.linspace(-2, 2, 15)
    ]
    y = add_noise(np.mean(frames, 0))
    trajectory = estimate_roll(build_level(y), 2).trajectory
    assert 4 < trajectory.roll_amplitude < 7
    straight = torch.zeros_like(trajectory.coefficients)
    straight[2, ::2] = 4.7 / torch.tensor([1, 9, 25])  # the cosine series of a constant speed
    restored = unblur.restore(y, replace(trajectory, coefficients=straight).render_field()).image
    assert compute_psnr(restored, scene) > compute_psnr(y, scene) + 2


def test_colour_photo_with_roll_has_the_camera_gamma():
    coefficients = torch.zeros(3, HARMONIC_COUNT)
    coefficients[2, 0] = 3
    field = Trajectory(coefficients, (64, 64)).render_field()
    photo = data.coffee()[100:164, 200:264]
    assert unblur.restore(photo, field).gamma == 2.2
    assert unblur.restore(photo, field, gamma=1).gamma == 1


@pytest.mark.parametrize(("roll_gain", "search_count"), [(6, 1), (3, 2)])
def test_sufficient_roll_skips_the_second_free_form_search(monkeypatch, roll_gain, search_count):
    search = Mock(return_value=Candidate(torch.ones(3, 3) / 9, 0, 0))
    fit_roll = Mock(return_value=[Hypothesis(np.eye(5) / 5, roll_gain, roll_gain)])
    monkeypatch.setattr(uniform, "estimate_free_form_psf", search)
    monkeypatch.setattr(uniform, "MIN_RETRIED_SIZE", 0)
    monkeypatch.setattr(BlurSearch, "fit_roll", fit_roll)
    y = add_noise(ndimage.convolve(SCENE, make_shake_psf(13, np.random.default_rng(1))))
    np.testing.assert_allclose(unblur.estimate_psf(y), np.eye(5) / 5)
    assert (search.call_count, fit_roll.call_count) == (search_count, 1)
