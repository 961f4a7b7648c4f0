from unittest.mock import patch

import numpy as np
import pytest
import torch
from scenes import SHAKE_PSF, apply_blur, compute_psnr, load_photo

import unblur
from unblur.core.devices import select_device
from unblur.operators.problem import build_problem
from unblur.priors.checkpoint import BUNDLED_PATH, load_network
from unblur.solvers.data_step import DataStep
from unblur.training.architecture import create_sampler


@pytest.fixture(scope="module")
def network():
    """The bundled prior. Its jointly trained stage substitutes for a missing sampler network."""
    network = load_network(BUNDLED_PATH, select_device())
    if network.sampler is None:
        network.sampler = create_sampler(network)
    return network


@pytest.mark.parametrize(("noise", "is_grey"), [(0.01, False), (0.1, False), (0.03, True)])
def test_error_head_is_calibrated_and_ranks_the_errors(noise, is_grey):
    y, expected = apply_blur(load_photo(182, is_grey), noise=noise)
    result = unblur.restore(y, SHAKE_PSF, uncertainty=True)
    error, std = np.abs(result.image - expected), result.uncertainty
    assert 0.9 < np.mean(error < 2 * std) < 0.99
    is_top_decile = std > np.quantile(std, 0.9)
    assert error[is_top_decile].mean() > 1.8 * error[~is_top_decile].mean()


def test_error_head_needs_no_extra_pass_and_leaves_the_image_unchanged(network):
    y, _ = apply_blur(load_photo(42), noise=0.1)
    with patch.object(network, "run_stage", wraps=network.run_stage) as spy:
        plain = unblur.restore(y, SHAKE_PSF, prior=network, noise=0.1)
        plain_call_count = spy.call_count
        result = unblur.restore(y, SHAKE_PSF, prior=network, noise=0.1, uncertainty=True)
    assert spy.call_count == 2 * plain_call_count > 0
    np.testing.assert_array_equal(result.image, plain.image)


@pytest.mark.parametrize(("noise", "is_grey"), [(0.02, True), (0.5, False)])
def test_learned_detail_adds_texture_in_proportion_and_keeps_the_mean(network, noise, is_grey):
    y, expected = apply_blur(load_photo(106, is_grey), noise=noise)
    with patch.object(network.sampler, "run_stage", wraps=network.sampler.run_stage) as spy:
        plain, half, full = (
            unblur.restore(y, SHAKE_PSF, prior=network, detail=detail).image
            for detail in (0, 0.5, 1)
        )
    assert spy.call_count == 4
    assert np.diff(full - plain, 2, axis=0).std() > 1e-3
    np.testing.assert_allclose(half, (plain + full) / 2, atol=1e-5)
    assert np.abs((full - plain).mean((0, 1))).max() < 1e-4
    assert compute_psnr(full, expected) > compute_psnr(plain, expected) - 2


def test_detail_depends_on_the_seed_and_keeps_the_uncertainty():
    y, _ = apply_blur(load_photo(58), noise=0.1)
    first, repeated, other = (
        unblur.restore(y, SHAKE_PSF, detail=1, uncertainty=True, seed=seed) for seed in (0, 0, 1)
    )
    np.testing.assert_array_equal(first.image, repeated.image)
    assert np.abs(first.image - other.image).mean() > 1e-3
    np.testing.assert_array_equal(first.uncertainty, other.uncertainty)
    assert first.uncertainty.min() > 0


def test_detail_keeps_an_edge_steep_and_leaves_flat_areas_smooth():
    ramp = 0.5 + 0.3 * np.tanh((np.arange(128) - 64) / 3) * np.ones((64, 1))
    y = np.random.default_rng(0).normal(ramp, 0.1)
    plain, full = (unblur.restore(y, "gaussian:1.5", detail=d).image for d in (0, 1))
    assert np.diff(full.mean(0)).max() > 0.97 * np.diff(plain.mean(0)).max()
    assert np.diff(full[:, 8:40]).std() < 1 / 255


def test_confidence_scales_the_data_step_except_in_averaged_blocks():
    y, z, confidence = torch.rand(3, 1, 1, 16, 16, generator=torch.Generator().manual_seed(0))
    is_averaged = (torch.arange(16) < 8).expand(1, 1, 16, 16)
    problem = build_problem(
        y, torch.ones(1, 1), 0.1, periodic=True, missing=is_averaged, block_size=4
    )
    plain, weighted = (
        DataStep(problem).solve(z, 1.0, confidence=c) - z for c in (None, confidence)
    )
    torch.testing.assert_close(weighted, torch.where(is_averaged, plain, confidence * plain))
