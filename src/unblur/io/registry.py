"""Reading and writing image files. A format's codec is imported only when it is needed."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from unblur.core.arrays import Array, is_lazy
from unblur.io.atomic import CheckedFile, write_atomically, write_directory_atomically
from unblur.io.formats import (
    FORMAT_NAMES,
    FORMATS,
    SUFFIXES,
    ZARR,
    Format,
    detect_format,
    get_image_suffix,
    get_suffix_format,
)
from unblur.io.image_data import ImageData, check_size
from unblur.io.metadata import exif, photoshop, xmp
from unblur.io.orientation import to_display_orientation, to_stored_orientation
from unblur.io.provenance import update_sidecar
from unblur.io.rendering import render_srgb

__all__ = [
    "SUFFIXES",
    "can_store_dtype",
    "find_images",
    "get_image_suffix",
    "get_writable_format",
    "list_files",
    "read_images",
    "read_plane",
    "read_plane_image",
    "write_images",
]

MAX_EAGER_PIXELS = 2**27  # where a file may stay lazy


def read_images(
    path: Path, allow_tables: bool = False, allow_lazy: bool = False
) -> list[ImageData]:
    """Every image in a file, in display orientation. The content decides the format.

    With ``allow_lazy``, the pixels of a large OME-Zarr are Dask arrays.
    """
    try:
        file_format = detect_format(path, allow_tables)
        images = file_format.load_codec().read(path, file_format.name)
        pixel_count = sum(image.pixels.size for image in images)
        if is_lazy(images[0].pixels) and not (allow_lazy and pixel_count > MAX_EAGER_PIXELS):
            check_size(pixel_count, advice="write OME-Zarr (.ome.zarr), without --uncertainty")
            images = [replace(image, pixels=np.asarray(image.pixels)) for image in images]
        return [to_display_orientation(replace(im, format=file_format.name)) for im in images]
    except (ImportError, MemoryError):
        raise
    except OSError as error:
        error_type = OSError if error.strerror else ValueError
        raise error_type(f"cannot read {path}: {error.strerror or error}") from error
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from error
    except Exception as error:  # decoders report corrupt input with arbitrary exception types
        raise ValueError(f"cannot read {path}: file is corrupt or truncated ({error})") from error


def read_plane_image(path: Path) -> ImageData:
    """A PSF or mask file as one grey image with its ``pixel_size``. Transparency counts as 0."""
    image, *other_images = read_images(path, allow_tables=True)
    # PSF simulators append resampled copies as further FITS extensions; the first is the PSF.
    if other_images and (image.format != "FITS" or image.native["name"] == "SCI"):
        raise ValueError(f"{path} holds {len(other_images) + 1} images; expected 1")
    pixels = image.pixels
    if "S" in image.axes:
        pixels = pixels.astype(float)
        if image.has_alpha:
            pixels = pixels[..., :-1] * pixels[..., -1:] / max(pixels[..., -1].max(), 1e-30)
        pixels = pixels.mean(-1)
    stack_lengths = dict(enumerate(pixels.shape[:-2]))
    pixels = pixels.squeeze(tuple(n for n, length in stack_lengths.items() if length == 1))
    axes = "".join(image.axes[n] for n, length in stack_lengths.items() if length > 1) + "YX"
    return replace(image, pixels=np.asarray(pixels), axes=axes, colour="grey")


def read_plane(path: Path) -> Array:
    """The pixels of ``read_plane_image``."""
    return read_plane_image(path).pixels


def can_store_dtype(path: Path, image: ImageData, dtype: DTypeLike) -> bool:
    """Whether the format that ``path`` names can store ``image`` converted to ``dtype``."""
    file_format = get_suffix_format(path)
    return bool(file_format and not file_format.find_unsupported_dtype(image, np.dtype(dtype)))


def get_writable_format(path: Path, images: list[ImageData]) -> Format:
    """The format that ``path`` names. Raises ``ValueError`` if it cannot store ``images``."""
    file_format = get_suffix_format(path)
    if file_format is None or file_format.output_suffix:
        raise ValueError(
            f"cannot write {path}: the extension {path.suffix!r} names none of {FORMAT_NAMES}"
        )
    if feature := file_format.find_unsupported_feature(images):
        other = next((f for f in FORMATS if not f.find_unsupported_feature(images)), None)
        advice = f"write {other.name} ({other.suffixes[0]})" if other else "use another dtype"
        raise ValueError(
            f"cannot write {path}: {file_format.name} cannot hold {feature}; {advice} instead"
        )
    file_format.load_codec()  # a missing extra fails before the restoration
    return file_format


def write_images(path: Path, images: list[ImageData]) -> None:
    """Write ``images`` atomically, with the first one's provenance, in the suffix's format."""
    file_format = get_writable_format(path, images)
    record = images[0].provenance
    if record is not None and not (record.isascii() and record.isprintable()):
        raise ValueError(f"provenance must be one line of ASCII, not {record[:40]!r}")
    if file_format is ZARR:
        with write_directory_atomically(path) as directory:
            prepared = [_prepare_image(image, file_format) for image in images]
            file_format.load_codec().write_directory(directory, prepared)
        return
    with write_atomically(path) as temporary_path:
        prepared = [_prepare_image(image, file_format) for image in images]
        try:
            with CheckedFile(temporary_path) as file:
                file_format.load_codec().write(file, prepared, path)
        except ValueError as error:
            raise ValueError(f"cannot write {path}: {error}") from error
        update_sidecar(path, temporary_path, file_format, record)


def _prepare_image(image: ImageData, file_format: Format) -> ImageData:
    """The steps that all codecs share: colour, bit depth, orientation and removal of previews."""
    if image.camera_matrix is not None:
        image = render_srgb(image, image.pixels.dtype)
    pixels, axes, bits = image.pixels, image.axes, image.bits
    if bits and pixels.dtype == np.min_scalar_type(2**bits - 1) and not image.is_dtype_requested:
        pixels = pixels.clip(max=2**bits - 1)
    else:
        bits = None
    if axes.endswith("S") and image.samples == 1 and file_format.name != "NumPy":
        pixels, axes = pixels[..., 0], axes[:-1]
    image = replace(image, pixels=pixels, axes=axes, bits=bits)
    image = to_stored_orientation(image, file_format.name)
    return replace(
        image,
        exif=exif.rebuild_exif(image),
        xmp=xmp.remove_previews(image.xmp),
        photoshop=photoshop.remove_previews(image.photoshop, image.is_cropped),
    )


def list_files(directory: Path) -> list[Path]:
    """The files in ``directory`` and below it, sorted, without hidden ones."""
    paths = (path for path in directory.rglob("*") if path.is_file())
    return sorted(p for p in paths if not any(n[0] == "." for n in p.relative_to(directory).parts))


def find_images(directory: Path) -> list[Path]:
    """The files in formats that are also written, so that a RAW and JPEG pair counts once."""
    paths = [path for path in list_files(directory) if get_suffix_format(path) in FORMATS]
    if not paths:
        raise ValueError(f"{directory} is not a directory that contains images")
    return paths
