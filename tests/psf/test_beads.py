import numpy as np
import pytest
from scipy import fft, ndimage

from unblur.core.options import PixelSize
from unblur.io.maps import write_psf
from unblur.psf.geometry import compute_psf_distance, pad_psf
from unblur.psf.volume import load_volume_psfs

VOXEL_SIZE, PSF_SHAPE = (200, 80, 80), (21, 41, 41)


def load_psf(source, voxel_size=VOXEL_SIZE):
    return load_volume_psfs(source, 1, PSF_SHAPE, voxel_size, ())[0]


def make_model(model, voxel_size=VOXEL_SIZE):
    return load_psf(f"{model}:na=1.2,wavelength=520,index=1.333", voxel_size).values


def simulate_beads(psf, shape, positions, peak_counts, offset=100):
    """Beads at fractional ``positions``, with shot noise and, on an offset, read noise."""
    spectrum, rng = fft.fftn(pad_psf(psf / psf.max(), shape)), np.random.default_rng(0)
    stack = sum(
        count
        * fft.ifftn(ndimage.fourier_shift(spectrum, np.subtract(at, np.array(shape) // 2))).real
        for at, count in zip(positions, peak_counts, strict=True)
    )
    return np.uint16(np.rint(rng.normal(offset + rng.poisson(stack.clip(0)), 2 * bool(offset))))


POSITIONS = [(12.4, 30.5, 28.2), (13.7, 33.1, 95.6), (11.2, 97.8, 31.4), (12.9, 94.4, 98.9)]


@pytest.mark.parametrize("model", ["widefield", "confocal"])
def test_clean_psf_is_unchanged(model):
    psf = make_model(model)
    for values in (psf, psf[:-1, :-1, :-1], psf[8:13, 17:24, 17:24]):
        np.testing.assert_allclose(load_psf(values).values, values / values.sum())


@pytest.mark.parametrize("offset", [0, 100])
@pytest.mark.parametrize("model", ["widefield", "confocal"])
def test_beads_are_aligned_and_averaged(model, offset):
    expected = make_model(model)
    stack = simulate_beads(expected, (25, 128, 128), POSITIONS, [900, 1000, 800, 1100], offset)
    psf = load_psf(stack)
    assert psf.name == "the PSF (measured from 4 beads)"
    assert compute_psf_distance(expected, psf.values) < 0.1
    np.testing.assert_allclose(load_psf(psf.values).values, psf.values)


def test_single_bead_is_centred_without_its_offset():
    expected = make_model("widefield")
    psf = load_psf(simulate_beads(expected, (25, 64, 64), [(11.5, 36.3, 27.6)], [2000]))
    assert compute_psf_distance(expected, psf.values) < 0.1


def test_aggregates_and_saturated_beads_are_skipped():
    expected = make_model("confocal")
    stack = simulate_beads(expected, (25, 128, 128), POSITIONS, [1200, 3000, 1100, 9000])
    assert load_psf(stack.clip(max=4095)).name == "the PSF (measured from 2 beads)"


@pytest.mark.parametrize("suffix", [".tif", ".npy", ".fits"])
def test_saved_psf_round_trips(tmp_path, suffix):
    psf = make_model("widefield")
    write_psf(tmp_path / f"psf{suffix}", psf, PixelSize(8e-8, 8e-8, "m"), None, 200)
    np.testing.assert_allclose(load_psf(tmp_path / f"psf{suffix}").values, psf)


def test_file_is_resampled_to_the_voxel_size(tmp_path):
    write_psf(tmp_path / "psf.tif", make_model("confocal"), PixelSize(8e-8, 8e-8, "m"), None, 200)
    psf = load_psf(tmp_path / "psf.tif", (350, 110, 110))
    assert "resampled from 200×80×80 to 350×110×110 nm" in psf.name
    assert compute_psf_distance(make_model("confocal", (350, 110, 110)), psf.values) < 0.05


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.zeros((5, 9, 9)), "all zeros"),
        (np.full((5, 9, 9), np.nan), "NaN"),
        (fft.ifftshift(make_model("widefield")), "fftshift"),
        (np.random.default_rng(0).poisson(100, (15, 40, 40)), "neither a PSF nor"),
        (np.ones((3, 5, 9, 9)), "3 PSFs were given for 1 channel"),
    ],
)
def test_invalid_stack_is_refused(values, message):
    with pytest.raises(ValueError, match=message):
        load_psf(values)
