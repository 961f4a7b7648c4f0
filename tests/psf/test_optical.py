from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import j1

from unblur.core.optics import Optics
from unblur.psf.optical import Microscope, compute_profile, make_optical_psf
from unblur.psf.volume import find_missing_optics, is_volume_psf, load_volume_psfs

OIL = Microscope("widefield", 1.4, 520, 1.515, 488, 1)
OPTICS = Optics(model="widefield", numerical_aperture=1.4, wavelength=520, refractive_index=1.515)
SHAPE, VOXEL_SIZE = (9, 17, 17), (200, 65, 65)


def test_low_aperture_gives_airy_and_sinc_profiles():
    microscope = Microscope("widefield", 0.1, 500, 1, 500, 1)
    r, z = np.linspace(0, 9000, 50), np.linspace(0, 2e5, 50)
    profile = compute_profile(microscope, z, r)
    v = np.maximum(2 * np.pi * 0.1 * r / 500, 1e-9)
    np.testing.assert_allclose(profile[0] / profile[0, 0], (2 * j1(v) / v) ** 2, atol=3e-3)
    np.testing.assert_allclose(profile[:, 0] / profile[0, 0], np.sinc(z / 1e5) ** 2, atol=5e-3)


def test_high_aperture_equals_a_sum_of_plane_waves():
    """The Debye integral over the pupil in Cartesian coordinates, for two polarizations."""
    kx, ky = (k.ravel() for k in np.meshgrid(*[np.linspace(-1, 1, 300)] * 2))
    kx, ky = (k[np.hypot(kx, ky) < 1.4 / 1.515] for k in (kx, ky))
    kz = np.sqrt(1 - kx**2 - ky**2)
    fields = [1 - kx**2 / (1 + kz), kx * ky / (1 + kz), kx]
    fields += [1 - ky**2 / (1 + kz), kx * ky / (1 + kz), ky]
    r, z = np.arange(6) * 110.0, np.arange(4) * 300.0
    phase = 2 * np.pi * 1.515 / 520 * (z[:, None, None] * kz + r[:, None] * kx)
    expected = (np.abs(np.exp(1j * phase) @ (np.array(fields) / np.sqrt(kz)).T) ** 2).sum(-1)
    profile = compute_profile(OIL, z, r)
    np.testing.assert_allclose(profile / profile[0, 0], expected / expected[0, 0], atol=2e-3)


def test_pinhole_spans_the_squared_and_the_widefield_psf():
    r, z = np.arange(0, 400, 5.0), np.array([0.0, 200])
    widefield = compute_profile(OIL, z, r)
    for pinhole, expected in ((0, widefield**2), (20, widefield)):
        microscope = replace(OIL, model="confocal", excitation_wavelength=520, pinhole=pinhole)
        profile = compute_profile(microscope, z, r)
        np.testing.assert_allclose(profile / profile.max(), expected / expected.max(), atol=0.01)


@pytest.mark.parametrize("model", ["widefield", "confocal"])
def test_coarse_voxels_integrate_the_fine_psf(model):
    microscope = replace(OIL, model=model)
    coarse = make_optical_psf(microscope, (900, 300, 300), (5, 7, 7))
    fine = make_optical_psf(microscope, (180, 60, 60), (25, 35, 35))
    expected = fine.reshape(5, 5, 7, 5, 7, 5).sum((1, 3, 5))
    np.testing.assert_allclose(coarse, expected, atol=0.01 * expected.max())


@given(
    st.sampled_from(["widefield", "confocal"]),
    st.floats(0.2, 0.98),
    st.floats(100, 3000),
    st.floats(60, 900),
)
def test_psf_is_centred_with_unit_sum(model, aperture, depth, width):
    spec = f"{model}:na={aperture},wavelength=450,index=1"
    (psf,) = load_volume_psfs(spec, 1, SHAPE, (max(depth, 60 / aperture**2), width, width), ())
    assert psf.values.sum() == pytest.approx(1)
    assert psf.values.min() >= 0
    assert psf.values[tuple(n // 2 for n in psf.values.shape)] == psf.values.max()


def test_spec_overrides_metadata_for_each_channel():
    optics = (OPTICS, replace(OPTICS, wavelength=600), Optics(is_transmitted=True))
    psfs = load_volume_psfs(" Widefield: NA = 1.2, ", 3, SHAPE, VOXEL_SIZE, optics)
    assert [psf.name for psf in psfs] == [
        "widefield:na=1.2,wavelength=520,index=1.515",
        "widefield:na=1.2,wavelength=600,index=1.515",
        "no blur for transmitted light",
    ]
    assert len(load_volume_psfs(None, 2, SHAPE, VOXEL_SIZE, (OPTICS, OPTICS))) == 1


@pytest.mark.parametrize(
    ("spec", "voxel_size", "message"),
    [
        (
            "widefield:na=1.4,index=1.5",
            VOXEL_SIZE,
            "emission wavelength is unknown.*wavelength=520",
        ),
        ("confocal:na=1,wavelength=500,index=1.3", None, "voxel size is unknown.*--voxel-size"),
        ("widefield:na=1,4", VOXEL_SIZE, "at '4'.*decimal separator"),
        ("widefield:pinhole=1", VOXEL_SIZE, "at 'pinhole=1'"),
        ("widefield:na=1,wavelength=0.52,index=1.3", VOXEL_SIZE, "nanometres, must be from 150"),
        ("widefield:na=1.4,wavelength=520,index=1.33", VOXEL_SIZE, "must be below index=1.33"),
        ("widefield:na=1,wavelength=520,index=1.3", (0.2, 0.06, 0.06), "Z,Y,X in nanometres"),
        ("widefield:na=1,wavelength=520,index=1.3", (200, 65), "voxel_size must be Z, Y, X"),
    ],
)
def test_invalid_optics_name_the_value(spec, voxel_size, message):
    with pytest.raises(ValueError, match=message):
        load_volume_psfs(spec, 1, SHAPE, voxel_size, ())


def test_find_missing_optics_checks_every_channel():
    assert find_missing_optics((OPTICS,), VOXEL_SIZE, 2) is None
    assert "microscope type" in find_missing_optics((OPTICS, Optics()), VOXEL_SIZE, 2)


def test_is_volume_psf_accepts_only_stacks_and_optical_specs():
    cube = np.random.default_rng(0).random((3, 5, 5))
    assert all(map(is_volume_psf, ["confocal", ["widefield:na=1"], cube, [cube, cube]]))
    planar = [None, "disk:2", cube[0], cube[:1], list(cube), np.dstack([cube[0]] * 3), "absent.tif"]
    assert not any(map(is_volume_psf, planar))
