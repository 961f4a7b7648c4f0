from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from astropy.io import fits
from PIL import Image
from scenes import apply_blur, load_photo, save_blurred_photo
from scipy import ndimage

import unblur
from unblur import api
from unblur.io.registry import read_images

BEAD_OPTIONS = ["--psf", "gaussian:2"]


def read_pixels(name):
    return read_images(Path(name))[0].pixels


def save_beads(max_flux):
    """Write a.tif, whose beads are unsaturated, and return their total flux."""
    beads = np.zeros((96, 96))
    beads[12::24, 12::24] = np.linspace(max_flux / 7, max_flux, 16).reshape(4, 4)
    counts = np.random.default_rng(0).poisson(ndimage.gaussian_filter(beads, 2) + 100)
    tifffile.imwrite("a.tif", counts.astype(np.uint16))
    return beads.sum()


def test_clipping_beads_are_promoted_in_one_restoration(command, monkeypatch):
    def count_calls(*arguments, original=api.restore_with_options):
        calls.append(arguments)
        return original(*arguments)

    calls, expected_flux = [], save_beads(7e5)
    monkeypatch.setattr(api, "restore_with_options", count_calls)
    status, output, _ = command("a.tif", *BEAD_OPTIONS, "-o", "b.tif")
    restored = read_pixels("b.tif")
    assert (status, restored.dtype, len(calls)) == (0, np.float32, 1)
    assert "written as float32" in output
    assert (restored - 100).sum() == pytest.approx(expected_flux, rel=0.05)


@pytest.mark.filterwarnings("ignore:.*flux is clipped")
@pytest.mark.parametrize("arguments", ["-o b.png", "-o b.tif --dtype uint16"])
def test_clipped_flux_is_reported_where_promotion_is_impossible(command, arguments):
    total_flux = save_beads(7e5) + 100 * 96**2
    output = command("a.tif", *BEAD_OPTIONS, *arguments.split())[1]
    restored = read_pixels(arguments.split()[1])
    percentage = float(output.split("; ")[2].removesuffix("% of the flux is clipped to uint16\n"))
    assert restored.dtype == np.uint16
    assert percentage == pytest.approx(100 * (1 - restored.sum() / total_flux), abs=2)


def test_scientific_data_that_fit_keep_their_dtype_and_values(run_batch):
    save_beads(2e4)
    record = run_batch("a.tif", "-o", "b.tif", options=BEAD_OPTIONS)[1]["a.tif"]
    assert (record["dtype"], record["promoted"], record["clipped_flux"]) == ("uint16", False, 0)
    expected = unblur.restore(tifffile.imread("a.tif"), "gaussian:2").image
    np.testing.assert_array_equal(read_pixels("b.tif"), expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("kind", ["colour photo", "grey photo", "scan"])
def test_photos_and_scans_keep_their_dtype_though_they_clip(run_batch, kind, dtype):
    scene = load_photo(48, grey=kind != "colour photo")
    scene = 1.0 * (scene > 0.25) if kind == "scan" else 2 * scene
    scene = apply_blur(scene, np.ones((3, 3)) / 9)[0].clip(0, 1)
    tifffile.imwrite("a.tif", (scene * np.iinfo(dtype).max).astype(dtype))
    options = ["--psf", "gaussian:1.5", "--method", "richardson-lucy", "--noise", "0"]
    record = run_batch("a.tif", "-o", "b.tif", options=options)[1]["a.tif"]
    assert record["clipped_flux"] > 0.001
    assert read_pixels("b.tif").dtype == dtype


@pytest.mark.parametrize(
    ("source", "target", "dtype", "expected_scale"),
    [
        ("8.png", "b.png", "uint16", 257),
        ("8.png", "b.tif", "uint16", 257),
        ("8.png", "b.npy", "uint16", 1),
        ("8.png", "b.tif", "float32", 1),
        ("16.png", "b.jpg", "uint8", 1 / 257),
        ("float.tif", "b.png", "uint16", 65535),
        ("counts.tif", "b.tif", "uint32", 1),
    ],
)
def test_dtype_keeps_units_except_to_keep_a_photo_visible(
    run_batch, source, target, dtype, expected_scale
):
    pixels = np.asarray(Image.open(save_blurred_photo(Path("8.png"), 42)))
    imagecodecs.imwrite("16.png", pixels * np.uint16(257))
    tifffile.imwrite("float.tif", pixels / np.float32(255), photometric="rgb")
    tifffile.imwrite("counts.tif", pixels[..., 0].astype(np.uint16))
    record = run_batch(source, "-o", target, "--dtype", dtype)[1][source]
    assert (read_pixels(target).dtype, record["scale"]) == (dtype, expected_scale)
    expected_mean = expected_scale * read_pixels(source).mean()
    assert read_pixels(target).mean() == pytest.approx(expected_mean, rel=0.02)


def test_dtype_keeps_alpha_opaque(run_batch):
    Image.open(save_blurred_photo(Path("a.png"), 42)).convert("RGBA").save("a.png")
    assert run_batch("a.png", "-o", "b.png", "--dtype", "uint16")[0] == 0
    assert (read_pixels("b.png")[..., 3] == 65535).all()


def test_nodata_pixels_and_no_others_keep_the_nodata_value(run_batch):
    pixels = (
        np.random.default_rng(0).poisson(30 * load_photo(48, grey=True) + 300).astype(np.uint16)
    )
    nodata = int(np.median(pixels))
    tifffile.imwrite("a.tif", pixels)
    assert run_batch("a.tif", "-o", "b.tif", "--nodata", nodata)[0] == 0
    np.testing.assert_array_equal(read_pixels("b.tif") == nodata, pixels == nodata)


def test_fits_counts_are_promoted_and_keep_their_flux(run_batch):
    expected_flux = save_beads(7e5)
    fits.writeto("a.fits", tifffile.imread("a.tif"))
    assert run_batch("a.fits", "-o", "b.fits", options=BEAD_OPTIONS)[1]["a.fits"]["promoted"]
    assert fits.getheader("b.fits")["BITPIX"] == -32
    assert (fits.getdata("b.fits") - 100).sum() == pytest.approx(expected_flux, rel=0.05)
