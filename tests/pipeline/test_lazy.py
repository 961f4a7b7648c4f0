import dask.array as da
import numpy as np
import pytest
from scenes import SHAKE_PSF, apply_blur, load_photo, to_uint8

import unblur


@pytest.mark.parametrize("boundary", ["open", "periodic"])
def test_a_zarr_mosaic_is_restored_lazily_and_equals_the_numpy_result(
    tmp_path, use_small_tiles, boundary
):
    use_small_tiles()
    y = to_uint8(apply_blur(load_photo(330, grey=True))[0])
    y[:200, :20] = 0  # fill that crosses a seam
    # `inject` draws noise, so each tile's seed must match as well.
    options = {"boundary": boundary, "method": "inject", "prior": lambda x, sigma: x, "gamma": 1}
    expected = unblur.restore(y, SHAKE_PSF, **options)
    da.from_array(y, (100, 70)).to_zarr(tmp_path / "in.zarr")
    source, fractions = da.from_zarr(tmp_path / "in.zarr"), []

    result = unblur.restore(source, SHAKE_PSF, **options, progress=fractions.append)
    assert not fractions
    assert (result.image.chunks, result.noise) == (source.chunks, expected.noise)
    result.image.to_zarr(tmp_path / "out.zarr")
    assert len(fractions) == 4 * 4  # each of four tiles runs once
    assert max(fractions) == 1
    np.testing.assert_array_equal(da.from_zarr(tmp_path / "out.zarr"), expected.image)


def test_a_lazy_stack_with_alpha_mask_and_uncertainty_equals_the_numpy_result():
    planes = [apply_blur(load_photo(56), seed=seed)[0] for seed in range(2)]
    y = np.stack([np.dstack([plane, np.ones(plane.shape[:2])]) for plane in planes])
    options = {"mask": np.eye(*y.shape[1:3], dtype=bool), "uncertainty": True, "dtype": "f4"}
    eager, lazy = (unblur.restore(x, SHAKE_PSF, **options) for x in (y, da.from_array(y, 20)))
    image, uncertainty = da.compute(lazy.image, lazy.uncertainty)
    assert image.dtype == lazy.image.dtype == np.float32
    np.testing.assert_allclose(image, eager.image, atol=1e-5)
    np.testing.assert_allclose(uncertainty, eager.uncertainty, atol=1e-5)


@pytest.mark.parametrize("convert", [np.asarray, da.from_array])
def test_identical_planes_get_different_noise(convert):
    stack = np.stack([apply_blur(load_photo(56, grey=True), noise=0.05)[0]] * 2)
    first, second = np.asarray(unblur.restore(convert(stack), SHAKE_PSF, method="inject").image)
    assert np.abs(first - second).mean() > 1e-3
