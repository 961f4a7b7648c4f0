from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits

from unblur.io.registry import read_images

SIGMA = np.linspace(2, 6, 80) * np.ones((60, 1))
PIXELS = 100 + SIGMA * np.random.default_rng(0).standard_normal(SIGMA.shape)


def write_hdus(*hdus):
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto("a.fits")
    return read_images(Path("a.fits"))


@pytest.mark.parametrize(
    ("name", "keywords", "values"),
    [
        ("ERR", {}, SIGMA),
        ("VARIANCE", {}, SIGMA**2),
        ("IVAR", {}, SIGMA**-2),
        ("WHT", {}, 900 / SIGMA**2),
        ("UNCERT", {"UTYPE": "VarianceUncertainty"}, SIGMA**2),
    ],
)
def test_fits_error_plane_is_read_as_variance_and_not_written(convert, name, keywords, values):
    (image,) = write_hdus(
        fits.ImageHDU(PIXELS, name="SCI"), fits.ImageHDU(values, fits.Header(keywords), name)
    )
    np.testing.assert_allclose(image.variance, SIGMA**2, rtol=0.1 if name == "WHT" else 1e-9)
    assert image.notices[0].startswith("not written")
    with fits.open(convert("a.fits")) as hdus:
        assert [hdu.name for hdu in hdus] == ["PRIMARY", "SCI"]


@pytest.mark.parametrize(
    "names",
    [
        [("SCI", 1), ("SCI", 2), ("ERR", 1), ("ERR", 2)],
        [("CCD1", 1), ("CCD2", 1), ("CCD1.ERR", 1), ("CCD2.ERR", 1)],
        [("CCD1", 1), ("ERR", 1), ("CCD2", 1), ("VAR_POISSON", 1), ("ERR", 1)],
    ],
)
def test_fits_error_planes_pair_with_their_science_images(names):
    factors = iter((1, 2))
    images = write_hdus(
        *(
            fits.ImageHDU(next(factors) * SIGMA if "ERR" in name else PIXELS, name=name, ver=ver)
            for name, ver in names
        )
    )
    assert [image.variance[0, 0] for image in images] == [4, 16]


def test_fits_zero_weight_is_infinite_variance_unless_the_plane_is_empty():
    weights = SIGMA**-2 * (SIGMA > 2)
    planes = [("SCI", PIXELS), ("ERR", 0 * SIGMA), ("IVAR", weights)]
    (image,) = write_hdus(*(fits.ImageHDU(values, name=name) for name, values in planes))
    np.testing.assert_array_equal(np.isinf(image.variance), weights == 0)


@pytest.mark.parametrize(
    ("keywords", "scale", "expected"),
    [
        ({"GAIN": 2.5, "BUNIT": "ADU"}, 1, 2.5),
        ({"GAIN": 10, "EGAIN": 0.25}, 1, 0.25),
        ({"GAIN": 120}, 1, None),
        ({"GAIN": "high"}, 1, None),
        ({"GAIN": 3.7, "BUNIT": "MJy/sr"}, 1, None),
        ({"GAIN": 2.5, "BUNIT": "ELECTRONS"}, 1, 1),
        ({"EGAIN": 0.25}, 1 / 65535, None),
    ],
)
def test_fits_gain_applies_only_to_counts(keywords, scale, expected):
    assert write_hdus(fits.ImageHDU(scale * PIXELS, fits.Header(keywords)))[0].gain == expected
