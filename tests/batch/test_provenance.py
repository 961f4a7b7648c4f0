import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scenes import save_blurred_photo

import unblur
from unblur.api import estimate_named_psf
from unblur.batch import provenance
from unblur.batch.job import JobOptions, run_job
from unblur.batch.plan import Job
from unblur.core.options import RestoreOptions
from unblur.io.provenance import read_provenance
from unblur.io.registry import read_images, write_images


def compute_hash(name):
    return "sha256:" + hashlib.sha256(Path(name).read_bytes()).hexdigest()


def save_mask(path, source):
    width, height = Image.open(source).size
    Image.fromarray(255 * np.eye(height, width, dtype=np.uint8)).save(path)


def test_provenance_holds_hashes_options_and_psf_but_no_directories(run_batch, tmp_path):
    source = save_blurred_photo(tmp_path / "private/a.png")
    np.save("private/psf.npy", [[0, 1, 0], [1, 4, 1], [0, 1, 0]])
    save_mask("private/mask.png", source)
    options = ["--psf", tmp_path / "private/psf.npy", "--mask", "private/mask.png"]
    options += ["--method", "wiener", "--smooth", "2", "--nodata", "nan", "--device", "cpu"]
    assert run_batch(source, "-o", "b.png", options=options)[0] == 0
    assert json.loads(read_provenance(Path("b.png"))) == {
        "software": "unblur",
        "version": unblur.__version__,
        "content": "image",
        "input": compute_hash(source),
        "options": {
            "psf": [compute_hash("private/psf.npy")],
            "mask": compute_hash("private/mask.png"),
            "nodata": "nan",
            "method": "wiener",
            "smooth": 2,
        },
        "psf": {
            "description": "psf.npy",
            "values": [[[0, 250, 0], [250, 1000, 250], [0, 250, 0]]],
        },
    }


def test_describe_options_hashes_a_prior_by_its_content(tmp_path):
    def describe(prior):
        return provenance.describe_options(JobOptions(RestoreOptions(prior=prior)))["prior"]

    (tmp_path / "a/unet").mkdir(parents=True)
    (tmp_path / "a/unet/weights").write_text("1")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert describe(tmp_path / "a") == describe(str(tmp_path / "b"))
    (tmp_path / "b/unet/weights").write_text("2")
    assert describe(tmp_path / "a") != describe(tmp_path / "b")
    assert describe(tmp_path / "a/unet/weights") == compute_hash(tmp_path / "a/unet/weights")
    assert [describe(name) for name in ("bundled", "owner/model")] == ["bundled", "owner/model"]


def test_run_job_with_a_cached_estimate_writes_the_same_bytes_as_the_command(run_batch, tmp_path):
    source = save_blurred_photo(tmp_path / "upload/a.png")
    save_mask("mask.png", source)
    arguments = ["--mask", "mask.png", "--method", "wiener", "--smooth", "2"]
    assert run_batch(source, options=arguments)[0] == 0
    (image,) = read_images(source)
    options = RestoreOptions(mask=tmp_path / "mask.png", method="wiener", smooth=2)
    estimate = estimate_named_psf(image.pixels, image.apply_to_options(options))
    run_job(Job(source, Path("b.png")), JobOptions(options, estimated_psf=estimate))
    assert Path("b.png").read_bytes() == Path("upload/a.unblurred.png").read_bytes()


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "tif", "bmp", "npy", "fits", "fits.gz"])
def test_rerun_skips_an_up_to_date_output(get_statuses, suffix):
    Path("in").mkdir()
    pixels = np.asarray(Image.open(save_blurred_photo(Path("a.png"), 42)).convert("L"))
    Image.fromarray(pixels).save("a.png")
    write_images(Path(f"in/a.{suffix}"), read_images(Path("a.png")))
    assert get_statuses("in") == {f"in/a.{suffix}": "restored"}
    Path("in").rename("moved")
    assert get_statuses("moved", "--device", "cpu") == {f"moved/a.{suffix}": "skipped"}


@pytest.mark.parametrize("output", ["out/a.png", "in/a.unblurred.png"])
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("option", "--smooth was the default, now 1.5"),
        ("psf", "--psf was a file with sha256:"),
        ("input", "another input than the present in/a.png"),
        ("empty", "is empty"),
    ],
)
def test_rerun_fails_a_stale_output_and_names_the_difference(run_batch, output, change, expected):
    save_blurred_photo(Path("in/a.png"), 42)
    np.save("psf.npy", np.ones((3, 3)))
    arguments = ["in", "-o", "out"] if output.startswith("out") else ["in"]
    options = ["--psf", "psf.npy", "--method", "wiener", "--gamma", "1"]
    assert run_batch(*arguments, options=options)[0] == 0
    {
        "option": lambda: options.extend(["--smooth", "1.5"]),
        "psf": lambda: np.save("psf.npy", np.eye(3)),
        "input": lambda: save_blurred_photo(Path("in/a.png"), 42, seed=1),
        "empty": lambda: Path(output).write_bytes(b""),
    }[change]()
    previous = Path(output).read_bytes()
    status, records, _ = run_batch(*arguments, options=options)
    assert (status, list(records), Path(output).read_bytes()) == (1, ["in/a.png"], previous)
    assert expected in records["in/a.png"]["error"]
    assert "add --overwrite" in records["in/a.png"]["error"]
    assert run_batch(*arguments, "--overwrite", options=options)[0] == 0
    assert run_batch(*arguments, options=options)[1]["in/a.png"]["status"] == "skipped"


def test_rerun_hashes_each_file_once(get_statuses, monkeypatch):
    for name in ("in/a.png", "in/b.png"):
        save_blurred_photo(Path(name), 42)
    save_mask("mask.png", "in/a.png")
    get_statuses("in", "--mask", "mask.png")
    hashed_names = []
    monkeypatch.setattr(
        provenance, "hash_file", lambda path: hashed_names.append(path.name) or compute_hash(path)
    )
    assert set(get_statuses("in", "--mask", "mask.png").values()) == {"skipped"}
    assert hashed_names == ["mask.png", "a.png", "b.png"]


def test_rerun_does_not_import_torch(get_statuses):
    options = ["--psf", "disk:2", "--method", "wiener"]
    save_blurred_photo(Path("in/a.png"), 42)
    get_statuses("in", options=options)
    code = (
        "import sys; from unblur.cli import run; run(sys.argv[1:]); print('torch' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", code, "in", *options], text=True)
    assert output == "0 restored, 1 skipped, 0 failed\nFalse\n"
