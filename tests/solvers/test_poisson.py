import dask.array as da
import numpy as np
import pytest
import torch
from scipy import ndimage

import unblur
from unblur.operators.convolution import Convolution
from unblur.psf.parametric import make_gaussian_psf
from unblur.solvers.poisson_basis import MultiscaleBasis

PSF = make_gaussian_psf(1.6)
SIZE, SKY, SIGMA = 96, 100, 10
ROWS, COLUMNS = np.indices((SIZE, SIZE))
STARS = {(20, 70): 1e5, (50, 80): 8000, (75, 20): 4000, (78, 60): 2e4}
GALAXY_RADIUS = np.hypot(ROWS - 30, COLUMNS - 28)


def make_field(seed=0, slope=0.0):
    """The counts, and the scene."""
    scene = SKY + slope * COLUMNS + 12 * np.exp(-(GALAXY_RADIUS**2) / 120)
    for position, flux in STARS.items():
        scene[position] += flux
    counts = np.random.default_rng(seed).poisson(ndimage.convolve(scene, PSF, mode="nearest"))
    return counts.astype(np.float32), scene


def assert_star_fluxes(image, scene, tolerance=0.08):
    errors = 25 * ndimage.uniform_filter(image - scene, 5)
    assert max(abs(errors[position]) / flux for position, flux in STARS.items()) < tolerance


@pytest.mark.parametrize("shape", [(48, 64), (37, 51)])
def test_multiscale_basis_analysis_is_the_adjoint_of_synthesis(shape):
    generator = torch.Generator().manual_seed(0)
    basis = MultiscaleBasis.from_operator(Convolution.from_psf(torch.tensor(PSF).float(), shape))
    x, *coefficients = (torch.randn(1, 1, *s.shape, generator=generator) for s in basis.scales)
    terms = zip(basis.scales[1:], coefficients, basis.analyze_image(x)[1:], strict=True)
    expected = sum(scale.cell_area * float((c * mean).sum()) for scale, c, mean in terms)
    product = float((basis.synthesize_extended(coefficients) * x).sum())
    assert product == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("seed", "slope", "offset", "scale"), [(0, 0, 0, 1), (1, 0.6, 0, 1), (2, 0, SKY, 1e-18)]
)
def test_poisson_conserves_flux_and_adds_no_source(seed, slope, offset, scale):
    counts, scene = make_field(seed, slope)
    result = unblur.restore((counts - offset) * scale, PSF)
    image, galaxy = result.image / scale + offset, GALAXY_RADIUS < 20
    assert (result.method, result.noise / scale) == ("poisson", pytest.approx(SIGMA, rel=0.25))
    assert np.array_equal(result.psf, result.initial_psf)
    assert image.sum() == pytest.approx(counts.sum(), rel=0.003)
    assert abs((image - counts)[galaxy].sum()) < 0.05 * 12 * np.pi * 120
    assert abs(image - scene)[galaxy].max() < SIGMA
    assert (image - SKY - slope * COLUMNS).min() > -SIGMA
    assert_star_fluxes(image, scene)
    assert all(image[position] > 0.5 * flux for position, flux in STARS.items())


def test_poisson_keeps_sparse_counts_non_negative():
    rate = ndimage.convolve(make_field()[1] - SKY, PSF) / 100 + 0.05
    counts = np.random.default_rng(0).poisson(rate).astype(np.float32)
    image = unblur.restore(counts, PSF, method="poisson").image
    assert image.min() >= 0
    assert image.sum() == pytest.approx(counts.sum(), rel=0.01)


def test_poisson_keeps_each_colour_channels_flux():
    gains, scene = np.array([1, 0.3, 5], np.float32), make_field()[1]
    counts = np.dstack([make_field(seed)[0] for seed in range(3)])
    result = unblur.restore(counts * gains, PSF)
    assert result.method == "poisson"
    for channel in np.moveaxis(result.image / gains, 2, 0):
        assert_star_fluxes(channel, scene)


@pytest.mark.parametrize("defect", ["nan", "mask", "variance", "saturation"])
def test_poisson_recovers_a_star_from_its_wings(defect):
    counts, scene = make_field()
    is_core, options = counts > 4000, {}
    counts[is_core] = {"nan": np.nan, "saturation": 4000}.get(defect, 0)
    if defect == "mask":
        options["mask"] = is_core
    if defect == "variance":
        options["variance"] = np.where(is_core, np.inf, counts)
    assert_star_fluxes(unblur.restore(counts, PSF, **options).image, scene)


def test_poisson_weights_pixels_by_their_variance():
    counts, scene = make_field()
    extra_sigma = 100.0 * (ROWS < 12)
    noisy = counts + extra_sigma * np.random.default_rng(0).standard_normal(counts.shape)
    image = unblur.restore(noisy, PSF, variance=counts + extra_sigma**2).image
    assert abs(image - scene)[:12].max() < 50


def test_poisson_uncertainty_covers_sky_and_stars():
    counts, scene = make_field(3)
    result = unblur.restore(counts, PSF, uncertainty=True)
    is_covered = abs(result.image - scene) < 2 * result.uncertainty
    assert 0.9 < is_covered.mean() < 0.995
    assert is_covered[scene > np.quantile(scene, 0.9)].mean() > 0.9
    assert all(is_covered[p] and result.uncertainty[p] < 0.3 * f for p, f in STARS.items())


def test_poisson_tiles_agree_between_numpy_and_dask(use_small_tiles):
    use_small_tiles()
    counts, scene = (np.tile(x[:, 40:], (4, 1))[:-40] for x in make_field())
    image = unblur.restore(counts, PSF, variance=counts).image
    lazy = da.from_array(counts, 100)
    np.testing.assert_array_equal(unblur.restore(lazy, PSF, variance=lazy).image.compute(), image)
    errors = 25 * ndimage.uniform_filter(image - scene, 5)
    assert abs(errors / scene)[scene > 1000].max() < 0.08


def test_auto_gives_a_series_one_solver():
    step = np.random.default_rng(0).poisson(ndimage.convolve(SKY * (1.0 + (ROWS > 40)), PSF))
    assert unblur.restore(step, PSF).method == "network"
    series = np.stack([make_field()[0], step])
    assert unblur.restore(series, PSF, channel_axis=None).method == "poisson"


@pytest.mark.parametrize("shape", [(1, 9), (5, 5), (9, 40)])
def test_poisson_accepts_tiny_images(shape):
    counts = np.random.default_rng(0).poisson(SKY, shape).astype(np.float32)
    image = unblur.restore(counts, np.ones((1, 3)), method="poisson").image
    assert image.sum() == pytest.approx(counts.sum(), rel=0.02)


@pytest.mark.parametrize(
    ("options", "message"), [({"gamma": 2.2}, "gamma=2.2"), ({"variance": [1, 2]}, "variance")]
)
def test_poisson_rejects_invalid_options(options, message):
    with pytest.raises(ValueError, match=message):
        unblur.restore(make_field()[0], PSF, method="poisson", **options)
