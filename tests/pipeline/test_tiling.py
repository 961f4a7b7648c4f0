import math
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import SHAKE_PSF, compute_psnr, load_photo
from scipy import ndimage

import unblur
from unblur.pipeline import tiling


@pytest.mark.parametrize("boundary", ["open", "periodic"])
def test_tiled_result_matches_the_untiled_one(use_small_tiles, boundary):
    y = ndimage.convolve(load_photo(320)[:96], SHAKE_PSF[..., None], mode="wrap")
    y = np.random.default_rng(0).normal(y, 0.01)
    expected = unblur.restore(y, SHAKE_PSF, boundary=boundary).image
    use_small_tiles()
    fractions = []
    tiled = unblur.restore(y, SHAKE_PSF, boundary=boundary, progress=fractions.append).image
    assert len(fractions) >= 10
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1
    assert compute_psnr(tiled, expected.clip(0, 1)) > 42
    difference = np.abs(tiled - expected).mean((0, 2))
    assert difference[150:170].max() < 3 * difference.mean()  # along the seam


@given(st.tuples(*[st.integers(1, 9000)] * 2), st.integers(1, 301), st.sampled_from([16, 48]))
def test_spans_write_every_index_and_are_bounded(shape, psf_length, alignment):
    plan = tiling.plan_tiles(shape, (psf_length,) * 2, alignment, False)
    for length, spans in zip(shape, plan, strict=True):
        assert {index for span in spans for index in span.write} == set(range(length))
        assert all(s.read.start <= s.write.start and s.write.stop <= s.read.stop for s in spans)
        assert max(len(span.read) for span in spans) <= 2 * max(1100, 7 * psf_length)
    area = math.prod(max(len(span.read) for span in spans) for spans in plan)
    assert area <= max(1100, 7 * psf_length) ** 2


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((896, 896), [1, 1]), ((1024, 1024), [2, 1]), ((1080, 1920), [2, 2]), ((200, 4000), [1, 3])],
)
def test_tiles_are_limited_by_area_not_by_length(shape, expected):
    assert list(map(len, tiling.plan_tiles(shape, (21, 21), 16, False))) == expected


@pytest.mark.parametrize("periodic", [False, True])
def test_blending_the_tiles_of_a_volume_reproduces_it(monkeypatch, periodic):
    monkeypatch.setattr(tiling, "TILE_SIZE", 1)
    monkeypatch.setattr(tiling, "MAX_ELONGATION", 1)
    monkeypatch.setattr(tiling, "PRIOR_RADIUS", 8)
    volume = np.random.default_rng(0).random((1, 100, 30, 110))
    output, shape = np.zeros_like(volume), volume.shape[1:]
    tiles = list(product(*tiling.plan_tiles(shape, (1, 1, 1), 16, periodic)))
    for tile in tiles:
        source, target, weights = tiling.get_overlap(tile, (0, 0, 0), shape)
        tiling.blend_tile(output[target], tiling.extract_tile(volume, tile)[source], weights)
    assert len(tiles) == 4
    np.testing.assert_allclose(output, volume, atol=1e-6)
