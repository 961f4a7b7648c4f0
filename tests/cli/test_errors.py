"""Each error has its exit status, takes one line, and changes no file."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scenes import save_blurred_photo


@pytest.fixture
def assert_error(command):
    def read_files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    def check(command_line, expected_status, expected_text):
        expected_files = read_files()
        status, output, errors = command(*command_line.split())
        assert (status, output, errors.count("\n")) == (expected_status, "", 1), errors
        assert expected_text in errors
        assert read_files() == expected_files

    size = Image.open(save_blurred_photo(Path("a.png"))).size
    save_blurred_photo(Path("b.png"))
    save_blurred_photo(Path("sharp/grid.png"))
    Image.new("L", size).save("mask.png")
    np.save("psf.npy", np.ones((3, 3)))
    Path("model").mkdir()
    Path("model/weights.npy").write_text("weights")
    os.link("a.png", "hardlink.png")
    os.symlink("a.png", "symlink.png")
    os.symlink(".", "alias")
    return check


@pytest.mark.parametrize(
    ("command_line", "expected_text"),
    [
        ("--json", "name an image"),
        ("a.png --unknown", "--unknown"),
        ("a.png --noise much", "--noise"),
        ("a.png --noise -1", "noise must be from 0 to inf, not -1"),
        ("a.png --smooth nan", "smooth must be"),
        ("a.png --detail 2", "detail must be from 0 to 1, not 2"),
        ("a.png --method best", "--method"),
        ("a.png --method tv --detail 1", "not tv"),
        ("a.png --average 4", "needs a mask"),
        ("a.png --crop 1,2", "LEFT,TOP,WIDTH,HEIGHT"),
        ("a.png --crop 0,0,0,5", "'0,0,0,5'"),
        ("a.png --crop=-1,0,5,5", "'-1,0,5,5'"),
        ("a.png --crop 0,0,5.5,5", "'0,0,5.5,5'"),
        ("a.png --crop 0,0,inf,5", "'0,0,inf,5'"),
        ("a.png --method inject --levels x", "--levels"),
        ("a.png --method inject --levels 0", "levels must be above 0"),
        ("a.png --channel-axis last", "--channel-axis must be an integer or none, not 'last'"),
        ("a.png --dtype complex64", "--dtype"),
        ("a.png --nodata empty", "--nodata"),
        ("a.png --psf motion:x", "motion:x"),
        ("a.png --psf gauss:2", "gauss:2"),
        ("a.png --device fast", "'fast'"),
        ("a.png --scheduler nonsense", "'nonsense'"),
        ("a.png --psf disk:2 --save-psf new.npy", "--psf disk:2"),
        ("a.png b.png --uncertainty new.tif", "one input file"),
        ("simulate a.png --gamma 9", "gamma must be"),
        ("simulate a.png --psf disk:0", "disk:0"),
        ("compare --noise 0.1,x", "'0.1,x'"),
        ("compare --noise 5", "not 5"),
        ("compare --seed -1", "seed must be"),
        ("serve --port 70000", "not 70000"),
    ],
)
def test_malformed_option_exits_with_2(assert_error, command_line, expected_text):
    assert_error(command_line, 2, expected_text)


@pytest.mark.parametrize(
    ("command_line", "expected_text"),
    [
        ("missing.png", "missing.png: no such file"),
        ("missing/*.png", "found no images in missing/*.png"),
        ("a.png --psf missing.npy", "missing.npy"),
        ("a.png -o b.png", "--overwrite"),
        ("a.png -o new/../b.png", "--overwrite"),
        ("a.png --save-psf new/../b.png", "--overwrite"),
        ("simulate a.png -o new/../b.png", "--overwrite"),
        ("demo -o new/../b.png", "--overwrite"),
        ("a.png -o out.xyz", "extension"),
        ("a.png -o out.jpg --dtype uint16", "JPEG cannot hold uint16"),
        ("a.png -o a.png/out.png", "cannot write in"),
        ("a.png --save-psf new.png -o new.png", "both be written"),
        ("a.png --save-psf new.png -o alias/new.png", "both be written"),
        ("a.png --save-psf new.jpg", "a PSF needs"),
        ("a.png --crop 0,0,500,500", "0,0,500,500"),
        ("a.png --crop 0,0,9,9 --channel-axis 0", "channel axis 0"),
        ("a.png --psf gaussian:30", "gaussian:30"),
        ("a.png --prior b.png", "safetensors"),
    ],
)
def test_failure_exits_with_1(assert_error, command_line, expected_text):
    assert_error(command_line, 1, expected_text)


@pytest.mark.parametrize(
    "command_line",
    [
        "a.png -o a.png",
        "a.png -o .",
        "a.png -o new/../a.png",
        "a.png -o new/..",
        "a.png -o new/../alias/a.png",
        "a.png -o hardlink.png",
        "a.png -o symlink.png",
        "symlink.png -o a.png",
        "a.png --save-psf new/../a.png",
        "a.png --uncertainty alias/a.png",
        "a.png --psf psf.npy -o new/../psf.npy",
        "a.png --mask mask.png -o alias/mask.png",
        "a.png --prior model -o model/weights.npy",
        "simulate a.png -o new/../a.png",
        "simulate a.png --psf psf.npy -o new/../psf.npy",
        "compare sharp -o new/../sharp",
        "compare a.png --psf sharp/grid.png -o sharp",
    ],
)
def test_input_is_never_overwritten(assert_error, command_line):
    assert_error(f"{command_line} --overwrite", 1, "is an input, which is never overwritten")
