import numpy as np
import pytest
import tifffile
from scipy import ndimage, special

from unblur.core.options import PixelSize
from unblur.psf.geometry import compute_psf_distance
from unblur.psf.loading import load_psfs
from unblur.psf.resampling import resample_psf


def integrate_gaussian(size, sigmas, offsets=(0, 0)):
    edges = np.arange(size + 1) - size // 2 - 0.5
    rows, columns = (
        np.diff(special.ndtr((edges - offset) / sigma))
        for sigma, offset in zip(sigmas, offsets, strict=True)
    )
    return np.outer(rows, columns)


@pytest.fixture
def psf_path(tmp_path):
    """A Gaussian with a sigma of 150 nm, at 50 nm per pixel."""
    psf, path = integrate_gaussian(41, (3, 3)).astype(np.float32), tmp_path / "psf.tif"
    tifffile.imwrite(path, psf, imagej=True, resolution=(20, 20), metadata={"unit": "um"})
    return path


@pytest.mark.parametrize("scales", [(0.25, 0.25), (0.37, 0.8), (2.5, 1)])
@pytest.mark.parametrize("size", [48, 49])
def test_resample_psf_conserves_flux_and_centroid(size, scales):
    psf, offsets = integrate_gaussian(size, (4, 4), (1, -2)), np.multiply((1, -2), scales)
    actual = resample_psf(psf, scales)
    assert actual.min() >= 0
    assert actual.sum() == pytest.approx(psf.sum(), abs=1e-12)
    centroid = np.subtract(ndimage.center_of_mass(actual), np.array(actual.shape) // 2)
    assert centroid == pytest.approx(offsets, abs=0.005)
    expected = integrate_gaussian(151, np.multiply(4, scales), offsets)
    assert compute_psf_distance(expected, actual) < 0.005


def test_load_psfs_resamples_to_image_pixel_size(psf_path):
    (psf,) = load_psfs(psf_path, 1, PixelSize(100e-9, 75e-9, "m"))
    assert psf.name == f"{psf_path} (resampled from 50 nm to 75×100 nm per pixel)"
    assert compute_psf_distance(integrate_gaussian(41, (1.5, 2)), psf.values) < 0.005


@pytest.mark.parametrize(
    "pixel_size", [None, PixelSize(50.2e-9, 50.2e-9, "m"), PixelSize(1e-7, 1e-7, "deg")]
)
def test_load_psfs_keeps_sampling_if_equal_or_incomparable(psf_path, pixel_size):
    (psf,) = load_psfs(psf_path, 1, pixel_size)
    assert (psf.name, psf.values.shape) == (str(psf_path), (41, 41))


@pytest.mark.parametrize(("length", "text"), [(50e-6, "50 µm"), (1e-9, "1 nm")])
def test_load_psfs_rejects_implausible_ratio(psf_path, length, text):
    with pytest.raises(ValueError, match=rf"psf\.tif.*50 nm.*{text}"):
        load_psfs(psf_path, 1, PixelSize(length, length, "m"))
