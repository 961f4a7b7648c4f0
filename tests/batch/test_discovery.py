import errno
import os
from pathlib import Path

import pytest
from scenes import save_blurred_photo

from unblur.batch.discovery import scan_argument


@pytest.fixture(autouse=True)
def _enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_files(*names):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("content")


def list_matches(argument):
    return [path.as_posix() for path in scan_argument(argument).files]


def test_scan_accounts_for_every_visible_file():
    images = ["in/a.JPG", "in/b.bmp", "in/c.fits.gz", "in/d.fits.fz", "in/e.nef"]
    create_files(*images, "in/notes.txt", "in/.f.png", "in/.cache/g.png", "in/.DS_Store")
    os.mkfifo("in/pipe.png")
    scan = scan_argument("in")
    assert scan.files == list(map(Path, images))
    assert {path.name: reason for path, reason in scan.omissions.items()} == {
        "notes.txt": "unsupported file extension",
        ".f.png": "a hidden file",
        ".cache": "a hidden directory",
        "pipe.png": "not a regular file",
    }


@pytest.mark.parametrize("argument", ["in", "in/**", "in/**/*.png"])
def test_scan_follows_directory_links_once(argument):
    create_files("in/real/a.png", "other/b.png", "outside.png")
    links = {"in/alias": "real", "in/linked": "../other", "in/up": "..", "other/back": "../in"}
    for link, destination in links.items():
        os.symlink(destination, link)
    assert list_matches(argument) == ["in/linked/b.png", "in/real/a.png"]
    omitted = {path.as_posix() for path in scan_argument(argument).omissions}
    assert omitted == {"in/alias", "in/up", "in/linked/back"}


@pytest.mark.parametrize(
    ("pattern", "root", "expected"),
    [
        ("shoot [1]/*.png", "shoot [1]", ["shoot [1]/a.png", "shoot [1]/b [2].png"]),
        ("shoot [1]/* [2].*", "shoot [1]", ["shoot [1]/b [2].png"]),
        ("shoot [23]/[ab].png", ".", ["shoot 2/a.png"]),
        ("*/x [1]/*.png", ".", ["shoot 2/x [1]/c.png"]),
        ("shoot ?", ".", ["shoot 2/a.png", "shoot 2/x [1]/c.png"]),
        ("**/a.png", ".", ["shoot 2/a.png", "shoot [1]/a.png"]),
        ("missing/*.png", "missing", []),
    ],
)
def test_scan_expands_patterns_with_brackets(pattern, root, expected):
    create_files("shoot [1]/a.png", "shoot [1]/b [2].png", "shoot 2/a.png", "shoot 2/x [1]/c.png")
    scan = scan_argument(pattern)
    assert (list_matches(pattern), scan.root, scan.errors) == (expected, Path(root), {})


@pytest.mark.parametrize("argument", ["in", "in/**/*.png"])
def test_batch_fails_broken_links_and_unreadable_directories(run_batch, monkeypatch, argument):
    def list_directory(path, original=os.listdir):  # modes do not restrict the superuser
        if Path(path).name == "locked":
            raise PermissionError(errno.EACCES, "Permission denied")
        return original(path)

    save_blurred_photo(Path("in/a.png"))
    create_files("in/locked/b.png")
    os.symlink("missing.png", "in/broken.png")
    monkeypatch.setattr(os, "listdir", list_directory)
    status, records, _ = run_batch(argument, "-o", "out")
    assert (status, records["in/a.png"]["status"]) == (1, "restored")
    assert "broken link to missing.png" in records["in/broken.png"]["error"]
    assert "in/locked: Permission denied" in records["in/locked"]["error"]


def test_batch_reports_omissions_without_failing(command):
    save_blurred_photo(Path("in/a.png"))
    create_files("in/notes.txt")
    status, output, errors = command("in", "*.jpg", "--psf", "disk:2", "--method", "wiener")
    assert (status, output.splitlines()[-1]) == (0, "1 restored, 0 skipped, 0 failed, 2 left out")
    assert errors.splitlines() == [
        "unblur: left out *.jpg: no image matches",
        "unblur: left out in/notes.txt: unsupported file extension",
    ]


def test_batch_continues_after_a_long_name(run_batch, get_statuses):
    long_name = f"in/{'a' * 245}.png"
    for name in (long_name, "in/b.png"):
        save_blurred_photo(Path(name))
    status, records, _ = run_batch("in")
    assert (status, records["in/b.png"]["status"]) == (1, "restored")
    assert "-o" in records[long_name]["error"]
    assert get_statuses("in", "-o", "out") == {long_name: "restored", "in/b.png": "restored"}
