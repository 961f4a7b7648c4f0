import shlex
import shutil
import zipfile
from concurrent.futures import CancelledError
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tifffile
from camera_files import sample_mosaic, write_dng
from PIL import Image
from scipy import ndimage
from skimage import data

from unblur import api
from unblur.core.options import RestoreOptions
from unblur.psf.loading import NamedPsf, load_psf
from unblur.session.files import FileSession, Upload

PIXELS = ndimage.gaussian_filter(data.astronaut(), (1.5, 1.5, 0))[60:108, 170:226]
WIENER = RestoreOptions(psf="disk:2", method="wiener")


def ignore_progress(fraction_complete):
    pass


@pytest.fixture
def open_session(tmp_path):
    (root_directory := tmp_path / "root").mkdir()

    def open_session(name="photo.png", file_format="PNG"):
        if not (tmp_path / name).exists():
            Image.fromarray(PIXELS).save(tmp_path / name, file_format)
        return FileSession(root_directory, [Upload(tmp_path / name, name)])

    return open_session


@pytest.fixture
def open_files(tmp_path):
    def open_files(*paths):
        return FileSession(tmp_path, [Upload(Path(path), Path(path).name) for path in paths])

    return open_files


def check_command_output(session, options, command):
    """Restore in ``session``, run its command, and compare the bytes of every output."""
    output = session.restore_files(options, ignore_progress)
    for path in (options.psf, options.mask):
        if isinstance(path, Path):
            shutil.copy(path, path.name)
    status, _, errors = command(*shlex.split(session.format_command(options))[1:])
    assert status == 0, errors
    for path in output.paths:
        assert path.read_bytes() == Path(path.name).read_bytes()
    return output


@pytest.mark.parametrize(
    ("name", "file_format", "expected_name"),
    [
        ("photo", "JPEG", "photo.unblurred.jpg"),
        ("scan 1.2", "TIFF", "scan 1.2.unblurred.tif"),
        ("-a [1].webp", "WEBP", "-a [1].unblurred.webp"),
    ],
)
def test_restore_files_matches_the_command(open_session, command, name, file_format, expected_name):
    output = check_command_output(open_session(name, file_format), WIENER, command)
    assert [path.name for path in output.paths] == [expected_name]


def test_restore_files_matches_the_command_with_psf_and_mask_files(open_session, command):
    session = open_session()
    np.save("upload.npy", load_psf("motion:5,30"))
    options = RestoreOptions(
        psf=session.import_file(Upload(Path("upload.npy"), "my psf.npy")),
        mask=session.write_mask(np.eye(48, 56, dtype=bool)),
        smooth=2.0,
    )
    assert session.format_command(options) == (
        "unblur photo.png --psf 'my psf.npy' --mask photo.mask.png --smooth 2.0"
    )
    check_command_output(session, options, command)


def test_restore_files_estimates_a_psf_for_each_image_of_a_file(open_session, command):
    with tifffile.TiffWriter("pages.tif") as writer:
        writer.write(PIXELS, metadata=None)
        writer.write(data.coffee()[:20, :20], metadata=None)
    session = open_session("pages.tif")
    # The cached estimate is the first image's, so it must not reach the output.
    estimate = NamedPsf("first", load_psf("motion:9,0"))
    with mock.patch.object(session, "estimate_psf", return_value=estimate):
        check_command_output(session, RestoreOptions(method="wiener"), command)


def test_restore_files_reports_a_promoted_dtype(open_session, tmp_path):
    beads = np.zeros((48, 48))
    beads[12::12, 12::12] = 8e5
    tifffile.imwrite(tmp_path / "beads.tif", np.uint16(100 + ndimage.gaussian_filter(beads, 1.5)))
    options = RestoreOptions(psf="gaussian:1.5", method="richardson-lucy", noise=0)
    output = open_session("beads.tif").restore_files(options, ignore_progress)
    assert output.notices == ("written as float32, since the input's type would clip",)


def test_restore_files_writes_nothing_when_cancelled(open_session):
    session = open_session()
    with pytest.raises(CancelledError):
        session.restore_files(WIENER, mock.Mock(side_effect=CancelledError))
    assert [path for path in session.directory.rglob("*") if path.is_file()] == [session.input_path]


def test_restore_files_archives_what_the_command_writes(open_files, command):
    Path("broken.png").write_text("not an image")
    write_dng("photo.dng", sample_mosaic(PIXELS / 255))
    for name in ("photo.jpg", "photo.tif"):
        Image.fromarray(PIXELS).save(name)
    session = open_files("broken.png", "photo.dng", "photo.jpg", "photo.tif")
    fractions = []
    output = session.restore_files(WIENER, fractions.append)

    assert command(*shlex.split(session.format_command(WIENER))[1:])[0] == 1
    with zipfile.ZipFile(*output.paths) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    assert len(contents) == 3
    assert contents == {path.name: path.read_bytes() for path in Path().glob("*.unblurred.*")}
    assert ["broken.png" in error for error in output.errors] == [True]
    assert fractions == sorted(fractions)


def test_restore_files_is_cancelled_during_a_later_file(open_files, tmp_path):
    def cancel_in_second_file(fraction_complete):
        if fraction_complete > 0.5:
            raise CancelledError

    for name in ("a.png", "b.png"):
        Image.fromarray(PIXELS).save(tmp_path / name)
    with pytest.raises(CancelledError):
        open_files(tmp_path / "a.png", tmp_path / "b.png").restore_files(
            WIENER, cancel_in_second_file
        )
    with pytest.raises(ValueError, match=r"two files are named a\.png"):
        open_files(tmp_path / "a.png", tmp_path / "a.png")


@pytest.mark.parametrize(("peak", "expected"), [(4000, True), (60000, False)])
def test_session_reports_a_stretched_display(open_session, tmp_path, peak, expected):
    tifffile.imwrite(tmp_path / "deep.tif", np.uint16(PIXELS / PIXELS.max() * peak))
    assert open_session("deep.tif").is_display_stretched == expected


def test_compute_preview_covers_the_crop(open_session):
    session = open_session()
    crop = session.get_crop((1.0, 0.5), (32, 32))
    options = RestoreOptions(psf="disk:2", uncertainty=True)
    output = session.compute_preview(options, crop, ignore_progress)
    before, after = session.get_display_pair(output, None)
    assert crop == (24, 8, 32, 32)
    assert np.array_equal(before, PIXELS[8:40, 24:])
    assert 0 < np.abs(after - before.astype(float)).mean() < 15
    assert output.uncertainty.shape == (32, 32)


def test_estimate_psf_runs_once_for_each_mask(open_session, monkeypatch):
    monkeypatch.setattr(api, "estimate_named_psf", search := mock.Mock())
    session, mask = open_session(), np.eye(48, 56, dtype=bool)
    for smooth, values in [(1, mask & False), (2, mask & False), (1, mask), (2, mask), (1, ~mask)]:
        options = RestoreOptions(smooth=smooth, mask=session.write_mask(values))
        session.estimate_psf(options, ignore_progress)
    assert search.call_count == 3


def test_session_leaves_no_files_after_close_or_failure(open_session, tmp_path):
    open_session().close()
    (tmp_path / "text.jpg").write_text("not an image")
    with pytest.raises(ValueError, match=r"cannot read .*text\.jpg"):
        open_session("text.jpg")
    assert not list((tmp_path / "root").iterdir())
