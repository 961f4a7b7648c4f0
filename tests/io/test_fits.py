import math
from dataclasses import astuple, replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from astropy.wcs import WCS

from unblur.io.derived import crop_image, get_write_notices, make_uncertainty_image
from unblur.io.registry import read_images, read_plane, write_images

CELESTIAL = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 83.6, "CRVAL2": 22.0}
ROTATED = {"CD1_1": -3e-4, "CD1_2": 4e-4, "CD2_1": 4e-4, "CD2_2": 3e-4}
WCS_KEYWORDS = CELESTIAL | ROTATED | {"CRPIX1": 10.5, "CRPIX2": 7.0}


def write_scaled(counts, blank=-32768):
    """Physical values of 100 + counts / 20, and one BLANK pixel."""
    hdu = fits.PrimaryHDU(counts.astype(np.int16))
    hdu.data[0, 0] = blank
    hdu.header.update(BSCALE=0.05, BZERO=100, BLANK=blank, BUNIT="Jy")
    hdu.writeto("a.fits")


def write_extensions(counts, names):
    hdus = [fits.ImageHDU(counts.copy(), fits.Header(WCS_KEYWORDS), name) for name in names]
    table = fits.BinTableHDU.from_columns([fits.Column("x", "E", array=[1.0])], name="CAT")
    fits.HDUList([fits.PrimaryHDU(), *hdus, table]).writeto("a.fits", checksum=True)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"])
@pytest.mark.parametrize("suffix", [".fits", ".fits.gz", ".fits.fz"])
def test_fits_stores_any_dtype_over_scaled_source(convert, counts, dtype, suffix):
    write_scaled(counts)
    expected = (counts / 7).astype(int).astype(dtype)
    fields = {"is_dtype_requested": True, "nodata": None}
    path = convert("a.fits", f"b{suffix}", transform=lambda _: expected, **fields)
    (image,) = read_images(path)
    np.testing.assert_array_equal(image.pixels, expected, strict=True)
    assert (image.native["header"]["BUNIT"], image.nodata) == ("Jy", None)


@pytest.mark.parametrize("blank", [-32768, 0])
def test_fits_keeps_scaling_and_blank(convert, counts, blank):
    write_scaled(counts, blank)
    (image,) = read_images(Path("a.fits"))
    assert math.isnan(image.nodata)
    assert np.isnan(image.pixels).sum() == 1
    assert convert("a.fits").read_bytes() == Path("a.fits").read_bytes()


def test_fits_writes_floats_if_scaled_range_would_clip(convert, counts):
    write_scaled(counts)
    path = convert("a.fits", transform=lambda pixels: pixels * 100)
    assert not {"BZERO", "BSCALE", "BLANK"} & set(fits.getheader(path))
    np.testing.assert_array_equal(fits.getdata(path), fits.getdata("a.fits") * 100)
    (image,) = read_images(Path("a.fits"))
    assert get_write_notices(path, [image]) == []
    (notice,) = get_write_notices(path, [replace(image, pixels=image.pixels * 100)])
    assert "written as float32" in notice


def test_fits_unsigned_blank_becomes_nan_in_floats(convert, counts):
    counts[0, 0] = 0
    hdu = fits.PrimaryHDU(counts)
    hdu.header["BLANK"] = -32768
    hdu.writeto("a.fits")
    assert fits.getheader(convert("a.fits"))["BLANK"] == -32768
    output = fits.getdata(convert("a.fits", transform=lambda pixels: pixels.astype(np.float32)))
    np.testing.assert_array_equal(output, np.where(counts, counts, np.nan))


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["CCD1", "CCD2", "CCD1.DQ", "MASK"], ["CCD1", "CCD2"]),
        (["SCI", "DQ", "SCI", "ZEROFRAME"], ["SCI", "SCI"]),
        (["IMAGE", "EXPMAP", "D2IMARR"], ["IMAGE"]),
        (["PSF"], ["PSF"]),
    ],
)
def test_fits_restores_science_extensions_and_copies_others(convert, counts, names, expected):
    write_extensions(counts, names)
    with fits.open(convert("a.fits", transform=lambda pixels: pixels + 1)) as hdus:
        assert [hdu.name for hdu in hdus] == ["PRIMARY", *names, "CAT"]
        assert [hdu.name for hdu in hdus[1:-1] if (hdu.data != counts).any()] == expected
    notices = "".join(read_images(Path("a.fits"))[0].notices)
    assert all((name in notices.replace(",", "").split()) != (name in expected) for name in names)


def test_read_plane_takes_first_fits_extension(counts):
    write_extensions(counts, ["OVERSAMP", "DET_DIST"])
    np.testing.assert_array_equal(read_plane(Path("a.fits")), counts)


@pytest.mark.parametrize("checksum", [True, "datasum"])
@pytest.mark.parametrize("target", ["b.fits", "b.fits.fz"])
def test_fits_updates_checksums(convert, counts, checksum, target):
    fits.PrimaryHDU(counts).writeto("a.fits", checksum=checksum)
    path = convert("a.fits", target, transform=lambda pixels: pixels / 3, provenance="{}")
    with fits.open(path, disable_image_compression=True) as hdus:
        assert {hdu.verify_datasum() for hdu in hdus} == {1}
        assert {hdu.verify_checksum() for hdu in hdus} == {1 if checksum is True else 2}


@pytest.mark.parametrize("target", ["b.fits", "b.fits.fz"])
def test_fits_suffix_decides_tile_compression(convert, counts, target):
    hdus = [fits.CompImageHDU(counts / np.float32(7), name=name) for name in ("SCI", "DQ")]
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto("a.fits.fz")
    with fits.open(convert("a.fits.fz", target)) as output, fits.open("a.fits.fz") as source:
        for name in ("SCI", "DQ"):
            assert isinstance(output[name], fits.CompImageHDU) == target.endswith(".fz")
            np.testing.assert_array_equal(output[name].data, source[name].data)


def test_fits_crop_and_uncertainty_keep_world_coordinates(convert, counts):
    write_extensions(counts, ["SCI", "DQ"])
    expected = WCS(WCS_KEYWORDS).pixel_to_world_values(4, 2)
    image = crop_image(read_images(Path("a.fits"))[0], (4, 2, 8, 6))
    write_images(Path("u.fits"), [make_uncertainty_image(Path("u.fits"), image, image.pixels / 9)])
    with fits.open(convert("a.fits", crop=(4, 2, 8, 6))) as hdus, fits.open("u.fits") as deviations:
        assert [hdu.name for hdu in deviations] == ["PRIMARY", "SCI"]
        np.testing.assert_array_equal(hdus["DQ"].data, counts[2:8, 4:12])
        for hdu in (hdus["SCI"], hdus["DQ"], deviations["SCI"]):
            assert hdu.shape == (6, 8)
            np.testing.assert_allclose(WCS(hdu.header).pixel_to_world_values(0, 0), expected)


def test_fits_header_becomes_tiff_description(convert, counts):
    write_extensions(counts, ["SCI"])
    path = convert("a.fits", "b.tif", crop=(4, 2, 8, 6))
    with tifffile.TiffFile(path) as tiff:
        assert fits.Header.fromstring(tiff.pages[0].description, "\n")["CRPIX1"] == 6.5
    assert astuple(read_images(path)[0].pixel_size) == pytest.approx((5e-4, 5e-4, "deg"))


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        (WCS_KEYWORDS, (5e-4, 5e-4)),
        (CELESTIAL | {"CDELT1": -1e-4, "CDELT2": 2e-4}, (2e-4, 1e-4)),
        (CELESTIAL | {"CDELT1": 1, "CDELT2": 1, "PC1_1": -1e-4, "PC2_2": 1e-4}, (1e-4, 1e-4)),
        ({"SECPIX": 0.36}, (1e-4, 1e-4)),
        ({"PIXSCALE": (360, "[mas] per pixel")}, (1e-4, 1e-4)),
        ({"CDELT1": 2.0, "CDELT2": 2.0}, None),
        (CELESTIAL | {"CDELT1": 1.0, "CDELT2": 1.0}, None),
    ],
)
def test_fits_pixel_size_comes_from_wcs_or_keyword(counts, keywords, expected):
    hdu = fits.PrimaryHDU(counts)
    hdu.header.update(keywords)
    hdu.writeto("a.fits")
    size = read_images(Path("a.fits"))[0].pixel_size
    assert (size and astuple(size)) == (expected and pytest.approx((*expected, "deg")))


def test_fits_reports_restoring_unnamed_extension(counts):
    fits.HDUList([fits.PrimaryHDU(counts), fits.ImageHDU(counts)]).writeto("a.fits")
    assert "HDU 1 has no EXTNAME" in read_images(Path("a.fits"))[1].notices[0]
