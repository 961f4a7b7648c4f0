"""The record of how an output was made: in its metadata, or else in a hidden sidecar file."""

import hashlib
from pathlib import Path

from unblur.io.atomic import get_sidecar_path, write_atomically
from unblur.io.formats import Format, detect_format


def read_provenance(path: Path) -> str | None:
    """The ``ImageData.provenance`` that ``path`` was written with. No pixels are decoded.

    Returns None if the file is missing, unreadable, empty, truncated or not written by unblur.
    """
    try:
        if not (path.is_file() or path.is_dir()):
            return None
        return _read_embedded_record(path, detect_format(path)) or _read_sidecar(path)
    except Exception:  # parsers report corrupt input with arbitrary exception types
        return None


def update_sidecar(path: Path, content_path: Path, file_format: Format, record: str | None) -> None:
    """Write the sidecar of ``path`` if its new content lacks ``record``, and otherwise remove it.

    ``content_path`` is the complete temporary file that is about to be renamed to ``path``.
    """
    sidecar_path = get_sidecar_path(path)
    if record is None or _read_embedded_record(content_path, file_format) == record:
        sidecar_path.unlink(missing_ok=True)
        return
    with write_atomically(sidecar_path, permissions_source=path) as temporary_path:
        temporary_path.write_text(f"{_hash_file(content_path)}\n{record}\n", "ascii")


def _read_embedded_record(path: Path, file_format: Format) -> str | None:
    read_record = getattr(file_format.load_codec(), "read_provenance", None)
    return read_record(path) if read_record else None


def _read_sidecar(path: Path) -> str | None:
    digest, record = get_sidecar_path(path).read_text("ascii").splitlines()
    return record if digest == _hash_file(path) else None


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
