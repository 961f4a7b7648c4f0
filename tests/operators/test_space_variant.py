import numpy as np
import pytest
import torch
from scipy import ndimage

from unblur.operators.space_variant import SpaceVariantBlur
from unblur.psf.field import PsfField


def build_operator(seed, shape=(14, 18), grid_shape=(2, 3)):
    psfs = np.random.default_rng(seed).random((*grid_shape, 3, 5)) ** 4
    field = PsfField.from_grid(psfs / psfs.sum((2, 3), keepdims=True), shape)
    psfs, weights = field.compute_weights(shape)
    tensors = (torch.tensor(array, dtype=torch.float64) for array in (psfs, weights))
    return SpaceVariantBlur.from_weights(*tensors), psfs, weights


@pytest.mark.parametrize("seed", range(3))
def test_space_variant_blur_matches_weighted_convolutions(seed):
    operator, psfs, weights = build_operator(seed, (45, 70), (4, 6))
    x, y = np.random.default_rng(seed).normal(size=(2, 1, 2, 45, 70))
    expected = sum(
        weight * ndimage.convolve(x, psf[None, None], mode="wrap")
        for psf, weight in zip(psfs, weights, strict=True)
    )
    assert max(operator.patch_shape) < 45
    np.testing.assert_allclose(operator.apply_forward(torch.tensor(x)), expected, atol=1e-9)
    adjoint = operator.apply_adjoint(torch.tensor(y)).numpy()
    assert (expected * y).sum() == pytest.approx((x * adjoint).sum())


def test_solve_update_matches_dense_solve():
    operator, _, _ = build_operator(0)
    rng = np.random.default_rng(1)
    residual = torch.tensor(rng.normal(size=(1, 1, 14, 18)))
    unobserved = torch.tensor(rng.random((14, 18)) < 0.1).double()
    basis = torch.eye(14 * 18, dtype=torch.float64).view(-1, 1, 14, 18)
    matrix = (operator.apply_forward(basis) * (1 - unobserved)).flatten(1).T
    normal_matrix = matrix.T @ matrix + 0.05 * basis.flatten(1)
    expected = torch.linalg.solve(normal_matrix, matrix.T @ residual.flatten())
    update, _ = operator.solve_update(residual, 0.05, lambda x: x * unobserved, 120)
    np.testing.assert_allclose(update.flatten(), expected, atol=1e-4)
