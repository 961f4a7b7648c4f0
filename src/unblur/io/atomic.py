"""Atomic file writes: the destination is either replaced completely or left untouched."""

import errno
import io
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from uuid import uuid4

TEMPORARY_PREFIX = ".unblur-draft-"
MAX_SUFFIX_LENGTH = 16
ZARR_MARKERS = ("zarr.json", ".zgroup")


class WriteError(OSError):
    """A failed write, whose message names the destination and the cause."""


class CheckedFile(io.BufferedRandom):
    """An existing file, opened for writing, that does not expose its descriptor.

    Given a descriptor, Pillow and NumPy write from C, and ignore a short write or drop its errno.
    Without one they call ``write``, which raises ``OSError`` with the cause.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(os.fspath(path), "r+"))

    def fileno(self) -> int:
        raise io.UnsupportedOperation("fileno")


@contextmanager
def write_atomically(path: Path, permissions_source: Path | None = None) -> Iterator[Path]:
    """Yield an empty hidden file, which is renamed to ``path`` once the block has succeeded.

    It takes the permissions of ``permissions_source``, by default ``path``, if that exists, and is
    private to its owner until then.
    """
    source = permissions_source or path
    temporary_path = _make_temporary_path(path)
    try:
        is_replacing = source.exists()
        temporary_path.touch(0o600 if is_replacing else 0o666, exist_ok=False)
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        if is_replacing:
            _copy_permissions(source, temporary_path)
        temporary_path.replace(path)
    except WriteError:
        raise
    except OSError as error:
        raise WriteError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()


@contextmanager
def write_directory_atomically(path: Path) -> Iterator[Path]:
    """``write_atomically`` for a Zarr store. The earlier store is deleted last."""
    temporary_path, previous_path = _make_temporary_path(path), _make_temporary_path(path)
    try:
        if is_irreplaceable_directory(path):
            raise IsADirectoryError("it is a directory")
        is_replacing = os.path.lexists(path)
        temporary_path.mkdir(0o700 if is_replacing else 0o777)
        yield temporary_path
        if is_replacing:
            if path.is_dir():
                _copy_permissions(path, temporary_path)
            path.rename(previous_path)
        temporary_path.rename(path)
    except OSError as error:
        raise WriteError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        if os.path.lexists(previous_path) and not os.path.lexists(path):
            previous_path.rename(path)
        _remove_path(temporary_path)
        _remove_path(previous_path)


def _make_temporary_path(path: Path) -> Path:
    suffix = path.suffix[:MAX_SUFFIX_LENGTH]
    return path.with_name(f"{_get_temporary_stem(path)}-{uuid4().hex[:8]}{suffix}")


def _remove_path(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def is_irreplaceable_directory(path: Path) -> bool:
    """Whether ``path`` is a directory other than a Zarr store, which an output may replace."""
    has_marker = any(os.path.isfile(path / name) for name in ZARR_MARKERS)
    return os.path.isdir(path) and not (path.suffix.lower() == ".zarr" and has_marker)


def _copy_permissions(source: Path, destination: Path) -> None:
    """Copy owner, group, mode and ACL, as far as the process and the file system allow."""
    status = source.stat()
    if sys.platform != "win32":
        for user_id, group_id in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.chown(destination, user_id, group_id)
    with suppress(OSError):  # FAT and some network file systems have no modes
        if destination.stat().st_gid != status.st_gid:  # another group must not gain access
            destination.chmod(stat.S_IMODE(status.st_mode) & ~stat.S_IRWXG)
            return
        shutil.copystat(source, destination)
    with suppress(OSError):
        os.utime(destination)  # copystat also copies the modification time


def hash_file_name(path: Path) -> str:
    """A short digest of ``path.name``, for companion files whose names must stay short."""
    return sha256(os.fsencode(path.name)).hexdigest()[:16]


def _get_temporary_stem(path: Path) -> str:
    return TEMPORARY_PREFIX + hash_file_name(path)


def get_sidecar_path(path: Path) -> Path:
    """The hidden file that holds the provenance of ``path`` if its format has no metadata."""
    return path.with_name(f".unblur-provenance-{hash_file_name(path)}")


def remove_temporary_files(paths: Iterable[Path]) -> None:
    """Remove the temporary files that killed processes left while writing ``paths``."""
    stems = {
        path.with_name(_get_temporary_stem(destination))
        for path in paths
        for destination in (path, get_sidecar_path(path))
    }
    for directory in {stem.parent for stem in stems}:
        for candidate in directory.glob(f"{TEMPORARY_PREFIX}*"):
            if candidate.with_name("-".join(candidate.name.split("-")[:3])) in stems:
                _remove_path(candidate)


def check_writable(path: Path, overwrite: bool, size: int = 0) -> None:
    """Create the parent directory, and raise now if writing ``size`` bytes to ``path`` would."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise WriteError(f"cannot write in {path.parent}: {error.strerror}") from error
    try:
        exists = path.exists()
    except OSError as error:  # for example, the name is too long
        raise WriteError(f"cannot write {path}: {error.strerror}") from error
    if is_irreplaceable_directory(path):
        raise IsADirectoryError(f"cannot write {path}: it is a directory")
    if exists and not overwrite:
        raise FileExistsError(f"{path} exists; add --overwrite to replace it")
    if (free_size := shutil.disk_usage(path.parent).free) < size:
        raise WriteError(
            f"cannot write {path}: {os.strerror(errno.ENOSPC)} "
            f"({size} bytes needed, {free_size} free)"
        )
