import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from scenes import compute_psnr, load_photo, save_blurred_photo, to_uint8

import unblur
from unblur.io.provenance import read_provenance
from unblur.simulation import samples

FAST_OPTIONS = ("--psf", "disk:2", "--method", "wiener")


def read_pixels(name):
    return np.asarray(Image.open(name))


def test_help_imports_neither_numpy_nor_torch():
    code = "import sys; from unblur import cli; cli.run(['--help'])"
    code += "; print({'torch', 'numpy'} & set(sys.modules))"
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "--psf" in output
    assert output.endswith("set()\n")


def test_restore_inverts_simulate_and_matches_the_api(command):
    Image.fromarray(to_uint8(load_photo())).save("a [b] é.PNG")
    assert command("simulate", "a [b] é.PNG", "--psf", "motion:9,30", "-o", "blurred.png")[0] == 0
    status, output, errors = command("blurred.png", "--psf", "motion:9,30")
    assert (status, errors, output.count("\n")) == (0, "", 1)
    assert output.startswith("blurred.unblurred.png: PSF motion:9,30, noise 2.")
    blurred, restored = read_pixels("blurred.png"), read_pixels("blurred.unblurred.png")
    assert (
        compute_psnr(restored / 255, load_photo()) > compute_psnr(blurred / 255, load_photo()) + 3
    )
    np.testing.assert_array_equal(restored, unblur.restore(blurred, "motion:9,30").image)


def test_simulate_writes_no_provenance(command):
    assert command(save_blurred_photo(Path("a.png")), *FAST_OPTIONS)[0] == 0
    assert command("simulate", "a.unblurred.png")[0] == 0
    assert read_provenance(Path("a.unblurred.blurred.png")) is None


def test_demo_writes_the_blurred_and_restored_sample(command, monkeypatch):
    blurred, psf = samples.make_shaken_sample()
    monkeypatch.setattr(samples, "make_shaken_sample", lambda: (blurred[64:192, 160:288], psf))
    assert command("demo")[0] == 0
    grid = np.asarray(Image.open("unblur-demo.png").convert("L"), float)
    before, after = np.array_split(np.diff(grid[40:], axis=0) ** 2, 2, axis=1)
    assert after.mean() > 1.5 * before.mean()


def test_crop_applies_the_mask_and_uncertainty_at_its_offset(command):
    pixels = read_pixels(save_blurred_photo(Path("a.png"))).copy()
    mask = np.zeros(pixels.shape[:2], bool)
    mask[12:20, 20:28] = True
    expected = pixels[mask]
    pixels[mask] = (0, 255, 0)
    Image.fromarray(pixels).save("a.png")
    Image.fromarray(mask).save("mask.png")
    options = "--psf disk:2 --mask mask.png --crop 4,6,40,30 --uncertainty u.tif --json"
    status, output, _ = command("a.png", *options.split())
    assert (status, json.loads(output)["output"]) == (0, "a.crop.unblurred.png")
    restored, uncertainty = read_pixels("a.crop.unblurred.png"), tifffile.imread("u.tif")
    assert restored.shape == uncertainty.shape == (30, 40, 3)
    pixels, mask = pixels[6:36, 4:44], mask[6:36, 4:44]
    assert compute_psnr(restored[mask] / 255, expected / 255) > 18
    assert compute_psnr(restored[~mask] / 255, pixels[~mask] / 255) > 25
    result = unblur.restore(pixels, "disk:2", mask=mask, uncertainty=True)
    np.testing.assert_array_equal(restored, result.image)
    np.testing.assert_array_equal(uncertainty, result.uncertainty)


def test_save_psf_reproduces_the_result_exactly(command):
    save_blurred_photo(Path("a.png"), 128)
    status, output, _ = command("a.png", "--save-psf", "psf.npy", "-o", "estimated.png")
    assert (status, np.count_nonzero(np.load("psf.npy")) > 1) == (0, True)
    assert output.startswith("estimated.png: found ")
    Path("psf.npy").rename("found.npy")
    output = command("a.png", "--psf", "found.npy", "-o", "given.png")[1]
    assert output.startswith("given.png: PSF found.npy")
    np.testing.assert_array_equal(read_pixels("given.png"), read_pixels("estimated.png"))


@pytest.mark.parametrize(("text", "channel_axis"), [("none", None), ("-1", -1)])
def test_channel_axis_resolves_an_ambiguous_array(command, text, channel_axis):
    cube = np.random.default_rng(0).random((14, 14, 6), np.float32)
    np.save("a.npy", cube)
    options = ["--psf", "gaussian:0.5", "--method", "wiener"]
    assert "--channel-axis" in command("a.npy", *options)[2]
    assert command("a.npy", *options, "--channel-axis", text)[0] == 0
    expected = unblur.restore(cube, "gaussian:0.5", method="wiener", channel_axis=channel_axis)
    np.testing.assert_array_equal(np.load("a.unblurred.npy"), expected.image)
    assert command("a.npy", *options, "--channel-axis", text, "--crop", "0,0,5,6")[0] == 0
    expected_shape = (14, 6, 5) if channel_axis is None else (6, 5, 6)
    assert np.load("a.crop.unblurred.npy").shape == expected_shape


@pytest.mark.parametrize("text", ["-9999", "-3.4028235e38", "nan"])
def test_nodata_pixels_are_unchanged_and_do_not_ring(command, text):
    pixels = load_photo(48, grey=True)
    pixels[20:23, 10:30] = float(text)
    np.save("a.npy", pixels)
    assert command("a.npy", *FAST_OPTIONS, "--nodata", text)[0] == 0
    restored = np.load("a.unblurred.npy")
    np.testing.assert_array_equal(restored[20:23, 10:30], pixels[20:23, 10:30])
    assert np.abs(restored[:20] - pixels[:20]).mean() < 0.2
