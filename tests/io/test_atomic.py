import errno
import os
import signal
import stat
from contextlib import contextmanager
from pathlib import Path

import pytest

from unblur.io.atomic import check_writable, remove_temporary_files, write_atomically
from unblur.io.image_data import make_plane_image
from unblur.io.maps import write_psf
from unblur.io.registry import write_images

resource = pytest.importorskip("resource", reason="needs POSIX limits and modes")


@contextmanager
def limit_file_size(max_size):
    """Writes beyond ``max_size`` are short, as on a full disk."""
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def read_directory():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("fraction", [0, 0.5, 0.9999])
def test_write_images_short_write_names_cause_and_keeps_output(any_format_path, rgb, fraction):
    images = [make_plane_image(rgb, provenance="{}")]
    write_images(any_format_path, images)
    expected = read_directory()
    max_size = int(fraction * any_format_path.stat().st_size)
    with pytest.raises(OSError, match="cannot write") as error, limit_file_size(max_size):
        write_images(any_format_path, images)
    assert str(error.value) == f"cannot write {any_format_path}: {os.strerror(errno.EFBIG)}"
    assert read_directory() == expected


def test_write_psf_short_write_of_table_leaves_nothing(counts):
    with pytest.raises(OSError, match=r"cannot write psf\.csv: "), limit_file_size(100):
        write_psf(Path("psf.csv"), counts / counts.sum())
    assert not read_directory()


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664, 0o400])
def test_write_atomically_keeps_mode_and_hides_temporary_file(mode):
    path = Path("a.txt")
    path.touch()
    path.chmod(mode)
    os.utime(path, (0, 0))
    with write_atomically(path) as temporary_path:
        assert get_mode(temporary_path) == 0o600
        temporary_path.write_text("new")
    assert (get_mode(path), path.read_text()) == (mode, "new")
    assert path.stat().st_mtime > 0


def test_write_atomically_applies_umask_to_new_file():
    Path("reference").touch()
    with write_atomically(Path("a.txt")):
        pass
    assert get_mode(Path("a.txt")) == get_mode(Path("reference"))


def test_write_images_gives_sidecar_the_mode_of_output(rgb):
    Path("a.npy").touch(0o600)
    write_images(Path("a.npy"), [make_plane_image(rgb, provenance="{}")])
    assert [get_mode(path) for path in Path().iterdir()] == [0o600, 0o600]


def test_write_images_accepts_longest_file_name(rgb):
    path = Path("x" * 251 + ".npy")
    check_writable(path, overwrite=False)
    write_images(path, [make_plane_image(rgb, provenance="{}")])
    assert path.exists()


def test_check_writable_names_overlong_file_name():
    with pytest.raises(OSError, match=rf"cannot write x+: {os.strerror(errno.ENAMETOOLONG)}"):
        check_writable(Path("x" * 300), overwrite=True)


def test_remove_temporary_files_spares_other_destinations():
    leftovers = []
    for name in ("a.png", "b.png"):
        with write_atomically(Path(name)) as temporary_path:
            leftovers.append(temporary_path)
        temporary_path.touch()
    remove_temporary_files([Path("a.png")])
    assert [path.exists() for path in leftovers] == [False, True]
