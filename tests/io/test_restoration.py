"""Files through the command, where their metadata changes the restoration."""

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from PIL import ExifTags, Image, ImageOps

import unblur

PSF = np.array([[0, 0, 0], [0, 3, 1], [0, 0.5, 0]])
METHOD = {"method": "wiener", "noise": 5}
OPTIONS = ("--method", "wiener", "--noise", "5")


@pytest.fixture(autouse=True)
def psf_file(working_directory):
    np.save("psf.npy", PSF)


def test_command_applies_psf_to_displayed_image(command, rgb, camera_exif):
    camera_exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(rgb).save("a.png", exif=camera_exif)
    assert command("a.png", "--psf", "psf.npy", *OPTIONS)[0] == 0
    expected = unblur.restore(np.rot90(rgb, -1), PSF, **METHOD).image
    with Image.open("a.unblurred.png") as output:
        np.testing.assert_array_equal(ImageOps.exif_transpose(output), expected)


@pytest.mark.parametrize("dialect", ["imagej", "ome"])
def test_command_gives_each_channel_its_psf(command, counts, dialect):
    stack = np.stack([[counts, counts // 2]] * 2).astype(np.float32)
    tifffile.imwrite("a.tif", stack, **{dialect: True}, metadata={"axes": "ZCYX"})
    assert command("a.tif", "--psf", "none", "--psf", "psf.npy", *OPTIONS)[0] == 0
    expected = unblur.restore(stack, ["none", PSF], channel_axis=1, colour=False, **METHOD).image
    np.testing.assert_array_equal(tifffile.imread("a.unblurred.tif"), expected)


def test_command_splits_psf_cube_only_with_channel_axis(command, counts):
    cube = np.stack([counts.astype(np.float32)] * 5)
    fits.writeto("a.fits", cube)
    fits.writeto("psfs.fits", np.stack([np.pad(PSF, 1)] * 5))
    assert "3-D" in command("a.fits", "--psf", "psfs.fits", *OPTIONS)[2]
    assert command("a.fits", "--psf", "psfs.fits", "--channel-axis", "0", *OPTIONS)[0] == 0
    expected = unblur.restore(cube[4], np.pad(PSF, 1), **METHOD).image
    np.testing.assert_allclose(fits.getdata("a.unblurred.fits")[4], expected, atol=0.01)


def test_command_ignores_and_keeps_geotiff_nodata(command):
    pixels = np.random.default_rng(0).normal(300, 5, (32, 32)).astype(np.float32)
    pixels[10:13, 8:11] = -9999
    tifffile.imwrite("a.tif", pixels, extratags=[(42113, 2, None, "-9999", True)])
    assert command("a.tif", "--psf", "psf.npy", *OPTIONS)[0] == 0
    output = tifffile.imread("a.unblurred.tif")
    np.testing.assert_array_equal(output == -9999, pixels == -9999)
    np.testing.assert_allclose(output[pixels != -9999], 300, atol=50)
