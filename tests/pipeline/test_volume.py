from functools import cache

import dask.array as da
import numpy as np
import pytest
import torch
from scipy import ndimage, signal

import unblur
from unblur.api import restore_with_options
from unblur.core.optics import Optics
from unblur.core.options import RestoreOptions
from unblur.core.planes import Plane
from unblur.operators.volume import get_grid_shape, measure_psf_radii
from unblur.pipeline import volume_tile
from unblur.pipeline.volume import find_volume_layout, plan_volumes
from unblur.pipeline.volume_psf import centre_psf
from unblur.psf.loading import NamedPsf
from unblur.psf.optical import Microscope, make_optical_psf

VOXEL_SIZE = (250, 100, 100)
PSF = make_optical_psf(Microscope("widefield", 1.2, 520, 1.33, 480, 1), VOXEL_SIZE, (12, 16, 16))
OPTICS = Optics(model="widefield", numerical_aperture=1.2, wavelength=520, refractive_index=1.33)


@cache
def make_stack(shape=(16, 32, 32), peak_count=500):
    """Blobs with light from outside the stack and shot noise, and the true volume."""
    rng = np.random.default_rng(0)
    field = ndimage.gaussian_filter(rng.normal(size=np.add(shape, PSF.shape) - 1), (1.2, 2.5, 2.5))
    scene = (field / field.std() - 1).clip(0)
    scene = 5 + scene * peak_count / signal.fftconvolve(scene, PSF, "valid").max()
    stack = rng.poisson(signal.fftconvolve(scene, PSF, "valid")).astype(np.float32)
    return stack, scene[tuple(slice(n // 2, -(n // 2)) for n in PSF.shape)]


@cache
def restore_default_stack():
    return unblur.restore(make_stack()[0], PSF)


def compute_snr(volume, expected):
    return 10 * np.log10(expected.var() / np.mean((volume - expected) ** 2))


def test_volume_is_sharpened_up_to_its_faces_and_keeps_its_flux():
    (stack, expected), result = make_stack(), restore_default_stack()
    assert result.method == "poisson-3d"
    assert result.psf.shape == PSF.shape
    assert result.noise == pytest.approx(stack.mean() ** 0.5, rel=0.1)
    assert result.image.min() >= 0
    assert result.image.sum() == pytest.approx(expected.sum(), rel=0.03)
    assert compute_snr(result.image, expected) > compute_snr(stack, expected) + 7
    for axis in range(3):
        restored, blurred, true = (v.take([0, -1], axis) for v in (result.image, stack, expected))
        assert compute_snr(restored, true) > compute_snr(blurred, true) + 3


def test_periodic_volume_is_restored_with_a_psf_of_its_own_size():
    expected = make_stack()[1]
    psf = np.pad(
        PSF,
        [((n - m + 1) // 2, (n - m) // 2) for n, m in zip(expected.shape, PSF.shape, strict=True)],
    )
    stack = np.random.default_rng(0).poisson(ndimage.convolve(expected, PSF, mode="wrap"))
    restored = unblur.restore(stack, psf, boundary="periodic", dtype=float).image
    assert compute_snr(restored, expected) > compute_snr(stack, expected) + 7
    assert restored.sum() == pytest.approx(stack.sum(), rel=1e-3)


@pytest.mark.parametrize("keywords", [{}, {"gain": 0.25, "offset": 300}])
def test_camera_gain_and_offset_do_not_change_the_quality(keywords):
    stack, expected = make_stack()
    restored = unblur.restore(np.uint16(4 * stack + 300), PSF, **keywords).image
    assert restored.dtype == np.uint16
    reference = compute_snr(restore_default_stack().image, expected)
    assert compute_snr((restored - 300.0) / 4, expected) > reference - 0.5


def test_missing_and_hot_voxels_do_not_spread():
    (clean, expected), mask = make_stack(), np.zeros((32, 32), bool)
    stack, mask[:, 9] = clean.copy(), True
    stack[:, mask], stack[7], stack[3, 20, 20], stack[12, 5, 25] = 1e5, np.nan, -1, 1e5
    restored = unblur.restore(stack, PSF, mask=mask, nodata=-1).image
    for index in [(3, 20, 20), (12, 5, 25)]:
        assert restored[index] == stack[index]
        restored[index] = expected[index]
    assert compute_snr(restored, expected) > compute_snr(clean, expected) + 6


def test_saturated_voxels_are_lower_bounds():
    stack, expected = make_stack()
    restored = unblur.restore(stack.clip(max=350), PSF).image
    is_clipped = stack > 350
    assert restored[is_clipped].mean() == pytest.approx(expected[is_clipped].mean(), rel=0.1)


@pytest.mark.parametrize("value", [0, 7, np.nan])
def test_constant_volume_is_unchanged(value):
    stack = np.full((5, 9, 11), value, np.float32)
    np.testing.assert_array_equal(unblur.restore(stack, PSF).image, stack)


def test_channel_without_blur_is_unchanged():
    channels = np.stack([make_stack()[0][:4, :8, :12]] * 2)
    restored = unblur.restore(channels, [PSF, NamedPsf("no blur", np.ones((1, 1, 1)))]).image
    assert [np.array_equal(*pair) for pair in zip(restored, channels, strict=True)] == [False, True]


@pytest.mark.parametrize("shape", [(1, 12, 12), (2, 5, 7), (9, 1, 6)])
def test_tiny_volume_keeps_its_level(shape):
    stack = np.random.default_rng(0).poisson(400, shape).astype(np.float32)
    # Most of the light comes from outside, so the level inside is only loosely constrained.
    assert unblur.restore(stack, PSF).image.mean() == pytest.approx(400, rel=0.25)


def test_channels_and_time_points_are_restored_separately():
    stack, psfs = make_stack()[0][:8, :12, :16], [PSF, PSF**2 / (PSF**2).sum()]
    series = np.array([[stack, 2 * stack], [stack[::-1], stack[:, ::-1]]]).swapaxes(1, 2)  # TZCYX
    result = restore_with_options(series, RestoreOptions(psf=psfs, channel_axis=2, depth_axis=1))
    assert result.noise.shape == (2, 2)
    assert len(result.psf) == 2
    expected = unblur.restore(stack[:, ::-1], psfs[1]).image
    np.testing.assert_allclose(result.image[1, :, 1], expected, rtol=1e-3)


@pytest.mark.parametrize("boundary", ["open", "periodic"])
def test_tiles_match_the_whole_volume_and_dask_matches_numpy(monkeypatch, boundary):
    stack, expected = make_stack((8, 16, 96))
    whole = unblur.restore(stack, PSF, boundary=boundary).image
    monkeypatch.setattr(volume_tile, "MAX_GRID_VOXEL_COUNT", 1)
    fractions = []
    tiled = unblur.restore(stack, PSF, boundary=boundary, progress=fractions.append).image
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1
    assert 1 / 3 in fractions
    assert compute_snr(tiled, whole) > compute_snr(whole, expected) + 10
    lazy = unblur.restore(da.from_array(stack, (3, 16, 40)), PSF, boundary=boundary).image
    assert lazy.chunksize == (3, 16, 40)
    np.testing.assert_array_equal(lazy.compute(), tiled)


@pytest.mark.parametrize("shape", [(64, 512, 512), (2000, 2048, 2048), (900, 100, 100)])
@pytest.mark.parametrize("psf_shape", [(9, 9, 9), (127, 255, 255)])
def test_tiles_are_bounded(shape, psf_shape):
    psf = torch.ones(psf_shape)
    restorer = volume_tile.VolumeRestorer(volume_tile.VolumeParameters(psf, None), RestoreOptions())
    plan = restorer.plan_tiles(Plane(np.broadcast_to(0, (1, *shape))))
    lengths = [max(len(span.read) for span in spans) for spans in plan]
    grid_shape = get_grid_shape(lengths, measure_psf_radii(psf), [False] * 3)
    assert np.prod(grid_shape) <= volume_tile.MAX_GRID_VOXEL_COUNT


def test_progress_callback_cancels():
    def cancel_restoration(fraction_complete):
        assert fraction_complete < 0.1
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        unblur.restore(make_stack()[0], PSF, progress=cancel_restoration)


FILE_OPTIONS = {"depth_axis": 0, "voxel_size": VOXEL_SIZE, "optics": (OPTICS,)}


@pytest.mark.parametrize(
    ("shape", "keywords", "expected"),
    [
        ((40, 40, 20), {"psf": PSF}, (1, 40, 40, 20)),
        ((9, 40, 40, 2), {"psf": PSF}, (2, 9, 40, 40)),
        ((2, 9, 40, 40), {"psf": [PSF, PSF]}, (2, 9, 40, 40)),
        ((2, 9, 40, 40), {"psf": PSF}, (2, 1, 9, 40, 40)),
        ((9, 40, 40), FILE_OPTIONS, (1, 9, 40, 40)),
        ((9, 40, 40), FILE_OPTIONS | {"voxel_size": None}, None),
        ((9, 40, 40), FILE_OPTIONS | {"method": "wiener"}, None),
        ((9, 40, 40), FILE_OPTIONS | {"psf": "gaussian:1"}, None),
        ((9, 40, 40), {}, None),
        ((5, 40, 40), {"psf": PSF[:5], "channel_axis": 0}, None),
        ((5, 9, 40, 40), {"psf": PSF[:5], "channel_axis": 0}, None),
    ],
)
def test_layout_tells_volumes_from_planes(shape, keywords, expected):
    layout = find_volume_layout(shape, RestoreOptions(**keywords))
    assert (layout and layout.shape) == expected


def test_psf_is_computed_from_declared_optics():
    stack, options = make_stack()[0], RestoreOptions(**FILE_OPTIONS)
    (psf,) = plan_volumes(stack, find_volume_layout(stack.shape, options), options).psfs
    assert psf.name.startswith("widefield")
    assert psf.values.ndim == 3


@pytest.mark.parametrize("keywords", [{"uncertainty": True}, {"method": "tv"}, {"gamma": 2.2}])
def test_planar_options_are_refused_by_name(keywords):
    with pytest.raises(ValueError, match=f"does not support {next(iter(keywords))}"):
        unblur.restore(make_stack()[0], PSF, **keywords)


@pytest.mark.parametrize(("length", "expected_shift"), [(14, 0.5), (15, 0)])
def test_psf_between_voxels_is_centred_along_even_axes(length, expected_shift):
    profile = np.exp(-((np.arange(length) - length // 2 + 0.5) ** 2) / 6)
    values = np.einsum("i,j,k", profile, profile, profile)
    centred = centre_psf(NamedPsf("the PSF", values / values.sum())).values
    shifts = np.subtract(*map(ndimage.center_of_mass, (centred, values)))
    np.testing.assert_allclose(shifts, expected_shift, atol=0.02)
