"""The record, stored in each output, of the input and options that produced it.

It depends only on contents: it holds no directory names, times or device, so the same restoration
writes the same record from any front end and on any machine.
"""

import hashlib
import json
import math
import os
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from unblur import __version__
from unblur.batch.options import JobOptions
from unblur.batch.paths import list_named_files
from unblur.core.arrays import Array
from unblur.core.options import RestoreOptions
from unblur.io.provenance import read_provenance

if TYPE_CHECKING:
    from unblur.api import Result

Provenance = dict[str, Any]

SOFTWARE_NAME = "unblur"
HASH_PREFIX = "sha256:"
# Those after the first two come from the input.
UNRECORDED_OPTIONS = ("device", "uncertainty", "pixel_size", "variance", "depth_axis", "optics")
BUILT_IN_PRIORS = ("bundled", "dncnn")  # these names take precedence over files
PSF_PEAK_VALUE = 1000
MAX_PSF_TEXT_LENGTH = 4000  # characters; about 60 FITS cards


def hash_file(path: Path) -> str:
    """The digest of a file, or of the names and contents below a Zarr store."""
    if path.is_dir():
        lines = (
            f"{p.relative_to(path).as_posix()} {hash_file(p)}" for p in list_named_files([path])
        )
        return _hash_bytes(os.fsencode("\n".join(lines)))
    with path.open("rb") as file:
        return HASH_PREFIX + hashlib.file_digest(file, "sha256").hexdigest()


def describe_options(options: JobOptions) -> dict[str, Any]:
    """The options that differ from their defaults, as JSON values. Files become content hashes."""
    restore = options.restore
    described = {
        "psf": [_describe_source(psf) for psf in options.psf_sources] or None,
        "mask": _describe_source(restore.mask),
        "region": _to_json_value(restore.region)
        if isinstance(restore.region, tuple)
        else _describe_source(restore.region),
        "prior": restore.prior
        if restore.prior in BUILT_IN_PRIORS
        else _describe_source(restore.prior),
        "dtype": None if restore.dtype is None else np.dtype(restore.dtype).name,
    }
    recorded = {} if options.crop is None else {"crop": _to_json_value(options.crop)}
    for option in fields(RestoreOptions):
        value = described.get(option.name, _to_json_value(getattr(restore, option.name)))
        if value != option.default and option.name not in UNRECORDED_OPTIONS:
            recorded[option.name] = value
    return recorded


def _describe_source(source: Any) -> str | None:
    """A hash of a file, directory or array; a spec or a Hub id as it is."""
    if source is None:
        return None
    if callable(source):
        return "callable"
    if not isinstance(source, str | os.PathLike):
        array = np.asarray(getattr(source, "values", source), float)
        return _hash_bytes(repr(array.shape).encode() + array.tobytes())
    if os.path.isdir(source):
        hashes = sorted(map(hash_file, list_named_files([source])))
        return _hash_bytes("".join(hashes).encode())
    return hash_file(Path(source)) if os.path.isfile(source) else str(source)


def _hash_bytes(data: bytes) -> str:
    return HASH_PREFIX + hashlib.sha256(data).hexdigest()


def _to_json_value(value: Any) -> Any:
    """Give equal numbers one spelling (2 and 2.0), and non-finite ones a valid one."""
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def describe_used_psf(result: "Result", options: JobOptions) -> dict[str, Any]:
    """The description of ``result.psf`` and, if they are few enough, its rounded values."""
    description = result.blur
    paths = [os.fspath(psf) for psf in options.psf_sources if isinstance(psf, str | os.PathLike)]
    for path in sorted(paths, key=len, reverse=True):
        description = description.replace(path, os.path.basename(path))
    psfs = result.psf if isinstance(result.psf, list) else [result.psf]
    values = [_quantize_psf(psf) for psf in psfs]
    if len(_to_json(values)) > MAX_PSF_TEXT_LENGTH:
        return {"description": description}
    return {"description": description, "values": values}


def _quantize_psf(psf: Array) -> Any:
    from unblur.psf.geometry import trim_psf

    return trim_psf(np.rint(psf * (PSF_PEAK_VALUE / psf.max()))).astype(int).tolist()


def format_provenance(
    input_hash: str, recorded_options: dict[str, Any], used_psf: dict[str, Any], content: str
) -> str:
    """One line of ASCII JSON. ``content`` is ``image``, ``uncertainty`` or ``psf``."""
    return _to_json(
        {
            "software": SOFTWARE_NAME,
            "version": __version__,
            "content": content,
            "input": input_hash,
            "options": recorded_options,
            "psf": used_psf,
        }
    )


def _to_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def load_provenance(path: Path) -> Provenance | None:
    """The provenance of ``path``, from its header; None unless unblur wrote the file."""
    try:
        provenance = json.loads(read_provenance(path) or "null")
    except ValueError:
        return None
    if not isinstance(provenance, dict) or provenance.get("software") != SOFTWARE_NAME:
        return None
    return provenance if isinstance(provenance.get("options"), dict) else None


def find_difference(
    provenance: Provenance | None, source: Path, recorded_options: dict[str, Any]
) -> str | None:
    """Why a file with ``provenance`` is not the output for ``source``; None if it is.

    The version is not compared, so that an upgrade does not invalidate finished work.
    """
    if provenance is None:
        return "has no record that unblur wrote it"
    if provenance.get("content") != "image":
        return f"holds the {provenance.get('content')} of a restoration, not its image"
    previous = provenance["options"]
    differences = [
        _describe_change(name, previous, recorded_options)
        for name in sorted(previous.keys() | recorded_options.keys())
        if _get_option(previous, name) != _get_option(recorded_options, name)
    ]
    if differences:
        return f"was made with other options ({'; '.join(differences)})"
    if provenance.get("input") != hash_file(source):
        return f"was made from another input than the present {source}"
    return None


def _get_option(recorded_options: dict[str, Any], name: str) -> Any:
    return recorded_options.get(name, "the default")


def _describe_change(name: str, previous: dict[str, Any], current: dict[str, Any]) -> str:
    before, after = (_format_value(_get_option(options, name)) for options in (previous, current))
    return f"--{name.replace('_', '-')} was {before}, now {after}"


def _format_value(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_format_value, value))
    if isinstance(value, str) and value.startswith(HASH_PREFIX):
        return f"a file with {value[: len(HASH_PREFIX) + 8]}"
    return "none" if value is None else str(value)
