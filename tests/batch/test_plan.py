import os
from pathlib import Path

import numpy as np
import pytest
from scenes import save_blurred_photo

from unblur.batch.plan import get_output_path


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("x/a.b.JPG", "x/a.b.unblurred.JPG"),
        ("a.fits.gz", "a.unblurred.fits.gz"),
        ("a.unknown", "a.unblurred.unknown"),
    ],
)
def test_get_output_path_inserts_the_tag_before_the_suffix(name, expected):
    assert get_output_path(Path(name)) == Path(expected)


def test_plan_mirrors_a_pattern_from_its_literal_prefix(run_batch, read_tree):
    for name in ("in/x/a.png", "in/y/a.png"):
        save_blurred_photo(Path(name))
    assert "both be written" in run_batch("in/x/a.png", "in/y/a.png", "-o", "out")[2]
    assert run_batch("in/*/a.png", "in/x/../x/a.png", "-o", "out")[0] == 0
    assert list(read_tree("out")) == ["a.png", "x/a.png", "y/a.png"]


def test_plan_excludes_earlier_outputs_and_the_psf(run_batch, read_tree):
    save_blurred_photo(Path("in/a.png"))
    np.save("in/psf.npy", np.ones((3, 3)))
    command_lines = ["in -o in/done", "in", "in/**/*.png", "in -o in/other"]
    for command_line in 2 * [*command_lines, "in/a.png in/a.unblurred.png"]:
        options = ["--psf", "in/psf.npy", "--method", "wiener"]
        status, records, _ = run_batch(*command_line.split(), options=options)
        assert (status, list(records)) == (0, ["in/a.png"])
    expected = ["a.png", "a.unblurred.png", "done/a.png", "other/a.png", "psf.npy"]
    assert list(read_tree("in")) == expected


def test_plan_takes_a_directory_of_outputs_for_a_second_pass(get_statuses):
    save_blurred_photo(Path("in/deep/a.png"))
    get_statuses("in", "-o", "once")
    assert get_statuses("once", "-o", "once/twice") == {"once/deep/a.png": "restored"}
    assert get_statuses("once", "-o", "once/twice") == {"once/deep/a.png": "skipped"}


def test_plan_includes_originals_wherever_they_are(get_statuses):
    names = ["in/a.png", "in/b.unblurred.png", "in/best/c.png"]
    for name in names:
        save_blurred_photo(Path(name))
    Path("in/best/.unblur-output").touch()  # the marker that unblur 0.4.1 wrote
    for output_directory in ("in/best", "out"):
        assert get_statuses("in", "-o", output_directory) == dict.fromkeys(names, "restored")


@pytest.mark.parametrize(
    "command_line",
    [
        "in",
        "in -o in",
        "in -o in/best",
        "in -o alias",
        "in -o missing/../in/best",
        "in/*.png",
        "in/[a].png",
        "in/[a].png -o in/best",
        "in/a.png -o in/best",
        "in/a.png -o alias/",
        "in/a.png in/a.unblurred.png",
    ],
)
def test_batch_never_replaces_an_original(run_batch, read_tree, command_line):
    for seed, name in enumerate(("in/a.png", "in/a.unblurred.png", "in/best/a.png")):
        save_blurred_photo(Path(name), seed=seed)
    os.symlink("in/best", "alias")
    originals = read_tree("in")
    status, records, errors = run_batch(*command_line.split(), "--overwrite")
    assert (status, records["in/a.png"]["status"]) == (1, "failed")
    assert "never" in errors
    assert originals.items() <= read_tree("in").items()


def test_batch_does_not_restore_an_output_without_provenance_again(run_batch, read_tree):
    for name in ("in/a.png", "in/a.unblurred.png", "in/b.png"):
        save_blurred_photo(Path(name))
    _, records, _ = run_batch("in")
    assert "delete it if it is an output of unblur 0.4.1" in records["in/a.png"]["error"]
    assert "output path of in/a.png" in records["in/a.unblurred.png"]["error"]
    assert list(read_tree("in")) == ["a.png", "a.unblurred.png", "b.png", "b.unblurred.png"]


def test_batch_never_replaces_the_mask(run_batch):
    save_blurred_photo(Path("in/a.png"))
    expected = save_blurred_photo(Path("out/a.png")).read_bytes()
    status, _, errors = run_batch("in", "-o", "out", "--mask", "out/a.png", "--overwrite")
    assert (status, Path("out/a.png").read_bytes()) == (1, expected)
    assert "out/a.png is an input" in errors


@pytest.mark.parametrize(
    ("command_line", "output"),
    [
        ("in/a.png -o in/b.png", "in/b.png"),
        ("in/a.png", "in/a.unblurred.png"),
        ("in -o out", "out/a.png"),
    ],
)
def test_overwrite_replaces_a_single_output_or_one_outside_the_inputs(
    run_batch, command_line, output
):
    save_blurred_photo(Path("in/a.png"))
    previous = save_blurred_photo(Path(output)).read_bytes()
    status, _, errors = run_batch(*command_line.split())
    assert (status, Path(output).read_bytes()) == (1, previous)
    assert "no record that unblur wrote it; add --overwrite" in errors
    assert run_batch(*command_line.split(), "--overwrite")[0] == 0
    assert Path(output).read_bytes() != previous
