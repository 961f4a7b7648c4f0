import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from unblur.operators.cg import solve_cg
from unblur.operators.problem import build_problem
from unblur.solvers.data_step import DataStep

PROJECTIONS = ["all", "missing", "averaged"]
# For each of two or three axes, the lengths of the frame and of the PSF.
axes = st.lists(st.tuples(st.integers(8, 15), st.integers(1, 7)), min_size=2, max_size=3)


def make_problem(shape, psf_shape, periodic, projection="all"):
    """A random problem, its PSF, and a random image on its canvas."""
    rng = np.random.default_rng(0)
    psf = rng.random(psf_shape)
    psf /= psf.sum()
    missing = rng.random(shape) < 0.3 * (projection != "all")
    missing[(slice(2, 6),) * len(shape)] = projection != "all"
    problem = build_problem(
        torch.tensor(rng.random(shape))[None, None],
        torch.tensor(psf),
        0.01,
        periodic=periodic,
        missing=torch.tensor(missing)[None, None],
        block_size=2 if projection == "averaged" else None,
    )
    return problem, psf, torch.tensor(rng.random(problem.canvas.shape))[None, None]


@given(axes, st.booleans(), st.sampled_from(PROJECTIONS))
def test_problem_adjoint_is_exact(lengths, periodic, projection):
    problem, _, x = make_problem(*zip(*lengths, strict=True), periodic, projection)
    y = problem.canvas.crop(problem.measurement)
    expected = float((problem.apply_forward(x) * y).sum())
    assert float((x * problem.apply_adjoint(y)).sum()) == pytest.approx(expected, rel=1e-12)


@given(axes, st.booleans())
def test_convolution_matches_scipy(lengths, periodic):
    problem, psf, x = make_problem(*zip(*lengths, strict=True), periodic)
    expected = ndimage.convolve(x[0, 0].numpy(), psf, mode="wrap")
    np.testing.assert_allclose(problem.operator.apply_forward(x)[0, 0], expected, atol=1e-12)


@pytest.mark.parametrize("projection", PROJECTIONS)
@pytest.mark.parametrize(
    ("shape", "psf_shape", "periodic"),
    [((10, 11), (4, 5), False), ((10, 11), (4, 5), True), ((6, 7, 8), (3, 2, 3), True)],
)
def test_data_step_matches_a_dense_solve(shape, psf_shape, periodic, projection):
    problem, _, z = make_problem(shape, psf_shape, periodic, projection)
    identity, y = torch.eye(z.numel(), dtype=z.dtype), problem.canvas.crop(problem.measurement)
    matrix = problem.apply_forward(identity.view(-1, *z.shape[1:])).flatten(1).T
    expected = torch.linalg.solve(
        matrix.T @ matrix + 0.05 * identity, matrix.T @ y.flatten() + 0.05 * z.flatten()
    )
    actual = DataStep(problem).solve(z, 0.05, cg_iterations=60)
    np.testing.assert_allclose(actual.flatten(), expected, atol=1e-5)


def test_data_step_converges_over_warm_started_calls():
    problem, _, z = make_problem((10, 11), (4, 5), False, "missing")
    expected, data_step = DataStep(problem).solve(z, 0.05, cg_iterations=60), DataStep(problem)
    errors = [(data_step.solve(z, 0.05, cg_iterations=2) - expected).norm() for _ in range(8)]
    assert errors[-1] < 0.1 * errors[0]


def test_cg_solves_each_image_as_a_separate_system():
    diagonal = torch.tensor([[1.0, 0.8, 0.6], [0.5, 0.9, 0.7]]).view(2, 1, 1, 3)
    rhs = torch.tensor([[1.0, 2, 3], [0, 0, 0]]).view(2, 1, 1, 3)
    solution = solve_cg(lambda x: diagonal * x, rhs, lambda x: x, iterations=3)
    np.testing.assert_allclose(solution, rhs / diagonal, atol=1e-5)
