"""Comparing paths by the files that they name, however they are spelled."""

import os
from collections.abc import Collection, Hashable, Iterable
from pathlib import Path

from unblur.io.atomic import check_writable


def get_file_identity(path: Path) -> Hashable:
    """Equal for all names of one file: links, ``missing/..``, and case on disks that ignore it."""
    real_path = os.path.realpath(path)
    try:
        status = os.stat(real_path)
    except OSError:
        return real_path
    return (status.st_dev, status.st_ino) if status.st_ino else real_path


def is_inside(path: Path, directory_identities: Collection[Hashable]) -> bool:
    """Whether ``path``, or the file that it links to, is below one of the directories."""
    directory = Path(os.path.realpath(path.parent))
    ancestors = {directory, *directory.parents, *Path(os.path.realpath(path)).parents}
    return any(get_file_identity(ancestor) in directory_identities for ancestor in ancestors)


def normalize_output_path(path: Path) -> Path:
    """Resolve ``missing/..``, which hides an existing file until ``missing`` is created."""
    for parent in (path, *path.parents):
        if parent.name == ".." and not os.path.isdir(parent):
            return Path(os.path.realpath(parent), *path.parts[len(parent.parts) :])
    return path


def list_named_files(names: Iterable[object]) -> list[Path]:
    """The files among ``names``, and those below its directories. Other values are ignored."""
    paths = [Path(name) for name in names if name and isinstance(name, str | os.PathLike)]
    expanded = (sorted(path.rglob("*")) if os.path.isdir(path) else [path] for path in paths)
    return [path for group in expanded for path in group if os.path.isfile(path)]


def check_not_inputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Raise ``ValueError`` if one of ``outputs`` is, holds or is within one of ``inputs``."""
    inputs = list(inputs)
    input_identities = set(map(get_file_identity, inputs))
    store_identities = set(map(get_file_identity, filter(os.path.isdir, inputs)))
    for output in outputs:
        identity = get_file_identity(output)
        # A Zarr store is a directory, which can hold the other path.
        holds_input = os.path.isdir(output) and any(is_inside(path, {identity}) for path in inputs)
        if identity in input_identities or holds_input or is_inside(output, store_identities):
            raise ValueError(
                f"{output} is an input, which is never overwritten; choose another output path"
            )


def prepare_output_path(output: Path, inputs: Iterable[Path], overwrite: bool) -> Path:
    """Check that ``output`` may be written, create its directory, and return it normalized."""
    check_not_inputs([output], inputs)
    output = normalize_output_path(output)
    check_writable(output, overwrite)
    return output
