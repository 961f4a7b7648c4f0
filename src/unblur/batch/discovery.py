"""Expanding a directory or a glob pattern into image files, with a record of all omissions.

``glob`` and ``rglob`` do not serve: they hide unreadable directories and broken links, and either
skip symlinked directories or follow them into cycles.
"""

import glob
import os
import stat
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

from unblur.batch.paths import get_file_identity
from unblur.io.formats import get_image_suffix, is_plain_directory


@dataclass
class Scan:
    """What one input argument expands to."""

    root: Path  # the directory that the outputs mirror
    files: list[Path] = field(default_factory=list)
    omissions: dict[Path, str] = field(default_factory=dict)  # not inputs, with the reason
    errors: dict[Path, str] = field(default_factory=dict)  # may be or hold inputs, but unreadable


def is_pattern(argument: str) -> bool:
    return glob.escape(argument) != argument and not os.path.lexists(argument)


def is_file_argument(argument: str) -> bool:
    """Whether ``argument`` names one file, which need not exist."""
    return not is_plain_directory(argument) and not is_pattern(argument)


def scan_argument(argument: str) -> Scan:
    """Expand a directory or a pattern. A path component that exists is never a wildcard."""
    root, parts = Path(), deque(Path(argument).parts)
    while parts and _is_literal(root, parts[0]):
        root /= parts.popleft()
    scan = Scan(root)
    _add_matches(scan, root, list(parts))
    scan.files = sorted(set(scan.files))
    return scan


def _is_literal(directory: Path, part: str) -> bool:
    return glob.escape(part) == part or os.path.lexists(directory / part)


def _add_matches(scan: Scan, path: Path, parts: Sequence[str]) -> None:
    """Add what the remaining pattern ``parts`` match below ``path``."""
    if not is_plain_directory(path):
        if not parts or (not path.suffix and not os.path.exists(path)):
            _add_file(scan, path)
    elif not parts or list(parts) == ["**"]:
        for directory in _walk_directories(scan, path):
            for entry in _list_directory(scan, directory):
                if not is_plain_directory(entry):
                    _add_entry(scan, entry)
    elif parts[0] == "**":
        for directory in _walk_directories(scan, path):
            _add_matches(scan, directory, parts[1:])
    elif _is_literal(path, parts[0]):
        _add_matches(scan, path / parts[0], parts[1:])
    else:
        for entry in _list_directory(scan, path):
            if _matches_wildcard(entry.name, parts[0]):
                _add_matches(scan, entry, parts[1:])


def _matches_wildcard(name: str, part: str) -> bool:
    """As in a shell, except that brackets also match themselves."""
    if name.startswith(".") and not part.startswith("."):
        return False
    return fnmatch(name, part) or fnmatch(name, part.replace("[", "[[]"))


def _list_directory(scan: Scan, directory: Path) -> list[Path]:
    try:
        return sorted(directory / name for name in os.listdir(directory))
    except OSError as error:
        scan.errors[directory] = f"cannot read the directory {directory}: {error.strerror}"
        return []


def _walk_directories(scan: Scan, top: Path) -> list[Path]:
    """``top`` and each directory below it once, by its real path in preference to a link."""
    visited: dict[Hashable, Path] = {}
    ancestors = set(map(get_file_identity, Path(os.path.realpath(top)).parents))
    queue = deque([top])
    while queue:
        directory = queue.popleft()
        identity = get_file_identity(directory)
        if identity in ancestors:
            scan.omissions[directory] = f"a link to a parent directory of {top}"
        elif identity in visited:
            scan.omissions[directory] = f"the same directory as {visited[identity]}"
        else:
            visited[identity] = directory
            for entry in filter(is_plain_directory, _list_directory(scan, directory)):
                if entry.name.startswith("."):
                    scan.omissions[entry] = "a hidden directory"
                elif entry.is_symlink():
                    queue.append(entry)
                else:
                    queue.appendleft(entry)
    return list(visited.values())


def _add_entry(scan: Scan, path: Path) -> None:
    """Add a file that was found by listing its directory, unless it is hidden."""
    if not path.name.startswith("."):
        _add_file(scan, path)
    elif get_image_suffix(path) and not path.name.startswith(".unblur-"):  # a temporary file
        scan.omissions[path] = "a hidden file"


def _add_file(scan: Scan, path: Path) -> None:
    try:
        mode = os.stat(path).st_mode
    except OSError as error:
        if os.path.islink(path):
            scan.errors[path] = f"cannot read {path}: broken link to {os.readlink(path)}"
        elif not isinstance(error, FileNotFoundError | NotADirectoryError):
            scan.errors[path] = f"cannot read {path}: {error.strerror}"
        return
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):  # the latter is an OME-Zarr
        scan.omissions[path] = "not a regular file"
    elif get_image_suffix(path):
        scan.files.append(path)
    else:
        scan.omissions[path] = "unsupported file extension"
