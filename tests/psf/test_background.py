from itertools import product

import numpy as np
import pytest
from PIL import Image
from scenes import SHAKE_PSF, apply_blur, compute_psnr, load_photo, to_uint8
from scipy.special import j1

import unblur
from unblur.psf.loading import load_psf
from unblur.psf.parametric import make_airy_psf, make_disk_psf, make_gaussian_psf

PROFILES = {
    "lorentzian": lambda r: 1 / (1 + r**2),
    "moffat": lambda r: (1 + r**2) ** -1.5,
    "airy": lambda r: (2 * j1(2.5 * r + 1e-9) / (2.5 * r + 1e-9)) ** 2,
}


def sample_profile(name, size, width, shift=0.0, aspect_ratio=1.0):
    rows, columns = np.indices((size, size)) - size // 2 - shift
    return PROFILES[name](np.hypot(aspect_ratio * rows, columns) / width)


def measure_error(values, expected):
    return np.abs(load_psf(values) - expected / expected.sum()).sum()


@pytest.mark.parametrize("full_scale", [None, 255, 65535])
@pytest.mark.parametrize("name", PROFILES)
def test_load_psf_keeps_exact_wings(name, full_scale):
    for size, width, geometry in product((15, 32, 63), (1, 1.5, 4), [(0, 1), (0.3, 1.5)]):
        psf = sample_profile(name, size, width, *geometry)
        psf = np.rint(psf * (full_scale / psf.max())) if full_scale else psf
        assert measure_error(psf, psf) < 1e-9, (size, width, geometry)


@pytest.mark.parametrize(
    "psf",
    [np.ones((9, 9)), make_gaussian_psf(3)[8:-8, 8:-8], make_airy_psf(2), make_disk_psf(5)],
)
def test_load_psf_keeps_psf_without_offset(psf):
    assert measure_error(psf, psf) < 1e-9


@pytest.mark.parametrize("sigma", [0, 4])
@pytest.mark.parametrize(
    "psf",
    [
        sample_profile("lorentzian", 31, 1.5),
        sample_profile("moffat", 21, 2),
        np.pad(make_gaussian_psf(1.5), 8),
        np.pad(np.ones((9, 9)), 3),
    ],
)
def test_load_psf_removes_only_dark_offset(psf, sigma):
    bead = np.rint(np.random.default_rng(0).normal(400 + 3000 * psf / psf.max(), sigma))
    assert measure_error(bead, psf) < 0.07


@pytest.mark.parametrize("form", ["grey", "rgb", "bead", "subtracted bead"])
def test_psf_file_restores_as_well_as_exact_psf(tmp_path, form):
    y, truth = apply_blur(load_photo(96))
    path, psf = tmp_path / "psf.png", np.pad(SHAKE_PSF / SHAKE_PSF.max(), 12)
    bead = np.random.default_rng(0).normal(3000 * psf, 8)
    if form == "subtracted bead":
        np.save(path := tmp_path / "psf.npy", bead)
    elif form == "bead":
        Image.fromarray(np.uint16(bead + 400)).save(path)
    else:
        Image.fromarray(to_uint8(psf)).convert("RGB" if form == "rgb" else "L").save(path)
    actual, expected = (
        compute_psnr(unblur.restore(y, source).image, truth) for source in (path, SHAKE_PSF)
    )
    assert actual > expected - 0.3
