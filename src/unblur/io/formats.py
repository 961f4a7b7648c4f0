"""The table of file formats: their suffixes, signatures and capabilities."""

import gzip
import os
import re
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from unblur.io.image_data import ImageData

ALL_COLOURS = ("grey", "rgb", "cmyk", "lab", "premultiplied", "separate")


@dataclass(frozen=True)
class Format:
    """A file format, and the module of ``unblur.io.codecs`` that implements it."""

    name: str
    module_name: str
    suffixes: tuple[str, ...]
    signature: bytes | None  # a regular expression for the first bytes
    dtypes: tuple[str, ...] | None = ("uint8",)  # None for any
    colours: tuple[str, ...] = ("grey", "rgb")
    supports_alpha: bool = True
    supports_stacks: bool = False
    supports_multiple_images: bool = False
    max_size: int = 2**31 - 1  # of height and width
    output_suffix: str | None = None  # of the default output, if this format is only read

    def load_codec(self) -> Any:
        return import_module(f"unblur.io.codecs.{self.module_name}")

    def find_unsupported_dtype(self, image: ImageData, dtype: np.dtype[Any]) -> str | None:
        """What this format cannot store if ``image`` is converted to ``dtype``, or None."""
        is_deep_heic = image.get_native_metadata(self.name).get("bit_depth", 8) > 8
        if self.dtypes and dtype.name not in self.dtypes + ("uint16",) * is_deep_heic:
            return f"{dtype.name} values"
        if self.name == "TIFF" and image.colour == "lab" and dtype.name not in ("uint8", "uint16"):
            return f"Lab colour as {dtype.name}"
        if image.nodata is not None and not is_representable(image.nodata, dtype):
            return f"nodata={image.nodata:g} as {dtype.name}"
        return None

    def find_unsupported_feature(self, images: list[ImageData]) -> str | None:
        """The first feature of ``images`` that this format cannot store, or None."""
        if len(images) > 1 and not self.supports_multiple_images:
            return f"{len(images)} images"
        for image in images:
            if feature := self.find_unsupported_dtype(image, image.pixels.dtype):
                return feature
            if image.colour not in self.colours and image.format != self.name:
                return f"{image.colour} channels"
            if image.has_alpha and not self.supports_alpha:
                return "transparency"
            if not image.axes.startswith("Y") and not self.supports_stacks:
                return f"a stack of planes (axes {image.axes})"
            if max(image.size) > self.max_size:
                return f"a height or width of {max(image.size)} pixels (at most {self.max_size})"
        return None


def is_representable(value: float, dtype: np.dtype[Any]) -> bool:
    """Whether ``dtype`` holds ``value``: exactly if integral, and without overflow if floating."""
    with np.errstate(all="ignore"):
        converted = np.float64(value).astype(dtype)
    if dtype.kind == "f":
        return bool(np.isfinite(converted) == np.isfinite(value))
    return bool(converted == value)


_UNSIGNED = ("uint8", "uint16")
_FITS_DTYPES = (*_UNSIGNED, "uint32", "uint64", "int8", "int16", "int32", "int64")
_FITS_SUFFIXES = [stem + end for end in ("", ".gz", ".fz") for stem in (".fits", ".fit", ".fts")]

_RAW_SUFFIXES = [".dng", ".3fr", ".arw", ".cr2", ".cr3", ".crw", ".erf", ".iiq", ".mrw", ".nef"]
_RAW_SUFFIXES += [".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2", ".rwl", ".sr2", ".srw", ".x3f"]

# A store is a directory, so its suffix identifies it.
ZARR = Format(
    "OME-Zarr",
    "zarr",
    (".ome.zarr", ".zarr"),
    None,
    None,
    (*ALL_COLOURS[:2], "separate"),
    supports_alpha=False,
    supports_stacks=True,
    supports_multiple_images=True,
)
# Most RAW formats have TIFF's signature, and are identified by their suffix.
RAW = Format(
    "RAW",
    "raw",
    tuple(_RAW_SUFFIXES),
    rb"....ftypcrx |FUJIFILM|IIR[OS]|IIU\0",
    output_suffix=".tif",
)
READ_ONLY_FORMATS = (
    RAW,
    Format("CZI", "czi", (".czi",), rb"ZISRAWFILE", output_suffix=".ome.tif"),
    Format("ND2", "nd2", (".nd2",), rb"\xda\xce\xbe\x0a", output_suffix=".ome.tif"),
    Format("LIF", "lif", (".lif",), rb"p\0\0\0....\*", output_suffix=".ome.tif"),
)
# In order of preference, for the advice on a format that cannot store an image.
FORMATS = (
    Format("PNG", "png", (".png",), rb"\x89PNG", _UNSIGNED),
    Format(
        "TIFF",
        "tiff",
        (".tif", ".tiff", ".btf"),
        rb"II[*+]\0|MM\0[*+]",
        None,
        ALL_COLOURS,
        supports_stacks=True,
        supports_multiple_images=True,
    ),
    Format(
        "JPEG",
        "jpeg",
        (".jpg", ".jpeg", ".jpe", ".jfif"),
        rb"\xff\xd8\xff",
        colours=("grey", "rgb", "cmyk"),
        supports_alpha=False,
        max_size=65500,
    ),
    Format("WebP", "webp", (".webp",), rb"RIFF....WEBP", max_size=16383),
    Format(
        "HEIC",
        "heic",
        (".heic", ".heif", ".hif"),
        rb"....ftyp(he|mif1|msf1)",
        supports_multiple_images=True,
    ),
    Format(
        "FITS",
        "fits",
        tuple(_FITS_SUFFIXES),
        rb"SIMPLE  =",
        (*_FITS_DTYPES, "float32", "float64"),
        (*ALL_COLOURS[:2], "separate"),
        supports_stacks=True,
        supports_multiple_images=True,
    ),
    Format(
        "NumPy",
        "npy",
        (".npy", ".npz"),
        rb"\x93NUMPY|PK\x03\x04",
        None,
        ALL_COLOURS,
        supports_stacks=True,
    ),
    ZARR,
    Format("AVIF", "avif", (".avif",), rb"....ftypavi[fs]", max_size=32768),
    Format(
        "JPEG 2000",
        "jpeg2000",
        (".jp2", ".j2k", ".j2c"),
        rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
        (*_UNSIGNED, "int8", "int16"),
    ),
    Format("BMP", "bitmap", (".bmp",), rb"BM.{8}..\0\0", supports_alpha=False),
    Format("GIF", "bitmap", (".gif",), rb"GIF8[79]a", max_size=65535),
    Format("TGA", "bitmap", (".tga",), None, max_size=65535),
    Format(
        "PNM",
        "pnm",
        (".pnm", ".pgm", ".ppm", ".pbm"),
        rb"P[1-6]\s+[#\d]",
        _UNSIGNED,
        supports_alpha=False,
    ),
)
TABLE = Format("text", "table", (".txt", ".csv", ".tsv", ".dat"), None)
READABLE_FORMATS = (*FORMATS, *READ_ONLY_FORMATS)
SUFFIXES = {suffix: item for item in READABLE_FORMATS for suffix in item.suffixes}
CONTAINERS = {("TIFF", "RAW"), ("JPEG 2000", "ND2")}  # the second can have the first's signature
FORMAT_NAMES = ", ".join(file_format.name for file_format in FORMATS)


def get_image_suffix(path: Path) -> str | None:
    """The suffix that names an image format, as ``path`` spells it: ``.JPG``, ``.fits.gz``."""
    candidates = ("".join(path.suffixes[-2:]), path.suffix)
    return next((suffix for suffix in candidates if suffix.lower() in SUFFIXES), None)


def get_suffix_format(path: Path) -> Format | None:
    return SUFFIXES.get((get_image_suffix(path) or "").lower())


def is_plain_directory(path: str | Path) -> bool:
    """Whether ``path`` is a directory other than an OME-Zarr, which counts as one file."""
    return os.path.isdir(path) and get_suffix_format(Path(path)) is not ZARR


def detect_format(path: Path, allow_tables: bool = False) -> Format:
    """The format of a file, from its signature. The suffix decides where that is not unique."""
    suffix_format = get_suffix_format(path)
    if suffix_format is ZARR and path.is_dir():
        return ZARR
    with path.open("rb") as file:
        prefix = file.read(16)
    if not prefix:
        raise ValueError("file is empty")
    if prefix.startswith(b"\x1f\x8b"):
        with gzip.open(path) as stream:
            if stream.read(6) != b"SIMPLE":
                raise ValueError("gzip is supported only for FITS; decompress the file first")
        return SUFFIXES[".fits"]
    for file_format in READABLE_FORMATS:
        if file_format.signature and re.match(file_format.signature, prefix, re.DOTALL):
            is_container = suffix_format and (file_format.name, suffix_format.name) in CONTAINERS
            return suffix_format if suffix_format and is_container else file_format
    if suffix_format and (suffix_format is RAW or not suffix_format.signature):
        return suffix_format
    if allow_tables and path.suffix.lower() in TABLE.suffixes:
        return TABLE
    names = ", ".join(file_format.name for file_format in READABLE_FORMATS)
    raise ValueError(f"unknown format; expected one of {names}")
