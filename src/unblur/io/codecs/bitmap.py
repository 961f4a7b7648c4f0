"""BMP, still GIF and TGA, through Pillow."""

from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.TgaImagePlugin import TgaImageFile

from unblur.io.codecs.pillow import from_pillow, get_save_options, to_pillow
from unblur.io.image_data import ImageData

PLUGINS: dict[str, Any] = {"BMP": BmpImageFile, "GIF": GifImageFile, "TGA": TgaImageFile}
COMMENT_KEYS: tuple[str, ...] = ("comment", "id_section")  # of GIF and of TGA
GIF_TRANSPARENT_INDEX = 255
MIN_OPAQUE_ALPHA = 128  # GIF's transparency is binary


def read(path: Path, format_name: str) -> list[ImageData]:
    with PLUGINS[format_name](path) as source:
        image = from_pillow(source)
        image.native = {key: source.info[key] for key in COMMENT_KEYS if key in source.info}
    return [image]


def write(file: BinaryIO, images: list[ImageData], path: Path) -> None:
    (image,) = images
    format_name = path.suffix[1:].upper()
    options: dict[str, Any] = get_save_options(image) | image.get_native_metadata(format_name)
    output = to_pillow(image)
    if format_name == "GIF" and image.has_alpha:
        output = output.convert("RGB").quantize(GIF_TRANSPARENT_INDEX)
        is_transparent = np.asarray(image.pixels[..., -1] < MIN_OPAQUE_ALPHA)
        output.paste(GIF_TRANSPARENT_INDEX, mask=Image.fromarray(is_transparent))
        output.putpalette(bytes(output.getpalette() or []).ljust(3 * 256, b"\0"))
        options["transparency"] = GIF_TRANSPARENT_INDEX
    output.save(file, format_name, **options)
