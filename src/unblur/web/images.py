"""The images that the browser shows."""

from hashlib import sha256
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from unblur.batch.options import Crop
from unblur.core.arrays import Array
from unblur.psf.field import PsfField
from unblur.psf.geometry import pad_psf, trim_psf

MAX_DISPLAY_SIZE = 1200
PSF_DISPLAY_SIZE = 160
FIELD_CELL_SIZE = 96  # in pixels
MAX_FIELD_CELL_COUNT = 7  # along the longer side


def save_display_image(image: Image.Image, directory: Path) -> str:
    """Write ``image`` as a PNG named by its content, unless that exists, and return the path.

    Given an image instead of a path, Gradio rewrites its cached file while a browser reads it.
    """
    digest = sha256(repr((image.mode, image.size)).encode() + image.tobytes()).hexdigest()
    path = directory / f"{digest[:32]}.png"
    if not path.exists():
        image.save(path, compress_level=1)
    return str(path)


def make_thumbnail(pixels: Array) -> Image.Image:
    image = Image.fromarray(pixels)
    image.thumbnail((MAX_DISPLAY_SIZE, MAX_DISPLAY_SIZE))
    return image


def get_thumbnail_size(image_size: tuple[int, int]) -> tuple[float, float]:
    """The width and height, before rounding, of the thumbnail of a (height, width) image."""
    scale = min(1, MAX_DISPLAY_SIZE / max(image_size))
    return scale * image_size[1], scale * image_size[0]


def draw_overview(pixels: Array, crop: Crop) -> Image.Image:
    """The thumbnail of ``pixels``, with a frame around ``crop``."""
    image = make_thumbnail(pixels)
    left, top, width, height = (value * image.width / pixels.shape[1] for value in crop)
    ImageDraw.Draw(image).rectangle(
        (left, top, left + width, top + height),
        outline="#ff7c00",
        width=max(2, image.height // 100),
    )
    return image


def draw_psf(psf: Array) -> Image.Image:
    """``sqrt(psf)``, magnified on a square with a margin."""
    return _magnify_psf(trim_psf(psf), PSF_DISPLAY_SIZE)


def draw_psf_field(pixels: Array, field: PsfField) -> Image.Image:
    """PSFs of ``field`` on a grid over the dimmed ``pixels``, which are darkest where sharp."""
    row_count, column_count = (
        max(1, round(MAX_FIELD_CELL_COUNT * length / max(field.shape))) for length in field.shape
    )
    scale = MAX_FIELD_CELL_COUNT * FIELD_CELL_SIZE / max(field.shape)
    height, width = (max(1, round(scale * length)) for length in field.shape)
    brightness = Image.fromarray(np.where(field.is_sharp, 50, 140).astype(np.uint8)[field.labels])
    image = Image.new("RGB", (width, height))
    image.paste(make_thumbnail(pixels).resize(image.size), mask=brightness.resize(image.size))
    for row, column in np.ndindex(row_count, column_count):
        y, x = (row + 0.5) / row_count, (column + 0.5) / column_count
        label = field.labels[int(y * field.labels.shape[0]), int(x * field.labels.shape[1])]
        if not field.is_sharp[label]:
            corner = round(x * width - FIELD_CELL_SIZE / 2), round(y * height - FIELD_CELL_SIZE / 2)
            image.paste("yellow", corner, _magnify_psf(field.psfs[label], FIELD_CELL_SIZE))
    return image


def _magnify_psf(psf: Array, size: int) -> Image.Image:
    psf = pad_psf(psf, (max(*psf.shape, 5) + 4,) * 2).clip(0)
    image = Image.fromarray((255 * np.sqrt(psf / psf.max())).astype(np.uint8))
    return image.resize((size, size), Image.Resampling.NEAREST)
