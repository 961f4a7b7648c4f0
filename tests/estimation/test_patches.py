import dask.array as da
import numpy as np
import pytest
import torch

from unblur.core.options import RestoreOptions
from unblur.core.planes import Plane
from unblur.estimation.parameters import estimate_parameters
from unblur.estimation.patches import sample_valid_patches, select_patches

SHAPE = (1500, 2100)
ROWS, COLUMNS = np.ogrid[: SHAPE[0], : SHAPE[1]]
DATA = np.random.default_rng(0).normal(1000, 10, (1, *SHAPE)).astype(np.float32)
VALID_REGIONS = {
    "corner island": (ROWS < 110) & (COLUMNS > 1990),
    "island across blocks": (abs(ROWS - 1024) < 60) & (abs(COLUMNS - 1024) < 60),
    "diagonal strip": abs(ROWS - COLUMNS + 200) < 70,
}


def make_plane(is_valid, marker):
    if marker == "alpha":
        return Plane(np.where(is_valid, DATA, DATA / 2), alpha=is_valid[None])
    if marker == "nodata":
        return Plane(np.where(is_valid, DATA, -9999), nodata=-9999)
    return Plane(np.where(is_valid, DATA, np.float32(0 if marker == "fill" else "nan")))


@pytest.mark.parametrize("marker", ["nan", "nodata", "alpha", "fill"])
@pytest.mark.parametrize("region", VALID_REGIONS)
def test_sample_valid_patches_finds_valid_region(region, marker):
    plane = make_plane(VALID_REGIONS[region], marker)
    _, patches = sample_valid_patches(plane.read_patches, plane.shape)
    assert (patches > 900).float().mean((1, 2, 3)).min() > 0.75
    assert patches.numel() >= 96**2


@pytest.mark.parametrize("missing_fraction", [0, 0.9])
def test_sample_valid_patches_keeps_grid_without_missing_regions(missing_fraction):
    plane = make_plane(np.random.default_rng(0).random(SHAPE) >= missing_fraction, "nan")
    assert sample_valid_patches(plane.read_patches, SHAPE)[0] == select_patches(SHAPE)


def test_sample_valid_patches_drops_missing_patches():
    plane = make_plane((ROWS >= 0) & (COLUMNS < 1450), "nan")
    windows, patches = sample_valid_patches(plane.read_patches, SHAPE)
    assert windows == [window for window in select_patches(SHAPE) if window[1].stop < 1450]
    assert patches.isfinite().all()


def test_sample_valid_patches_computes_few_dask_chunks():
    computed = set()

    def make_chunk(chunk, block_id):
        computed.add(block_id)
        return DATA[:, :1024, :1024] if block_id[1] == 0 else np.full_like(chunk, np.nan)

    zeros = da.zeros((1, 16384, 16384), chunks=1024, dtype=np.float32)
    plane = Plane(zeros.map_blocks(make_chunk, meta=DATA[:0]))
    _, patches = sample_valid_patches(plane.read_patches, plane.shape)
    assert patches.isfinite().all()
    assert len(computed) < zeros.npartitions / 3


def test_sample_valid_patches_agrees_for_dask_and_numpy():
    plane = make_plane(VALID_REGIONS["diagonal strip"], "nodata")
    lazy = plane.map_arrays(lambda array: da.from_array(array, 700))
    expected, actual = (sample_valid_patches(p.read_patches, SHAPE)[1] for p in (plane, lazy))
    torch.testing.assert_close(actual, expected, equal_nan=True)


def test_estimate_parameters_measures_noise_of_island(denoiser, cpu):
    plane = make_plane(VALID_REGIONS["corner island"], "nodata")
    psfs, options = [np.full((3, 3), 1 / 9)], RestoreOptions()
    (estimate,) = estimate_parameters([plane], psfs, options, denoiser, cpu)
    assert estimate.noise == pytest.approx(10, rel=0.1)


@pytest.mark.parametrize("shape", [(1, 3, 4), (1, 12, 12), (3, 100, 100), (1, 600, 1100)])
def test_estimate_parameters_is_finite_for_all_nan(shape, denoiser, cpu):
    plane, psfs = Plane(np.full(shape, np.nan, np.float32)), [np.full((3, 3), 1 / 9)]
    (estimate,) = estimate_parameters([plane], psfs, RestoreOptions(), denoiser, cpu)
    assert estimate.noise_levels.isfinite().all()
    assert estimate.noise < 1e-3
