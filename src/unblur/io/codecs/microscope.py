"""What the readers of the microscope makers' formats share."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unblur.core.arrays import Array
from unblur.core.options import PixelSize
from unblur.io.image_data import Acquisition, ImageData

KNOWN_AXES = "TCZYXS"


def split_images(
    pixels: Array, dimensions: Sequence[str], pixel_size: PixelSize | None, acquisition: Acquisition
) -> list[ImageData]:
    """One image for each index of the ``dimensions`` besides ``KNOWN_AXES``, such as positions."""
    sizes = dict(zip(dimensions, pixels.shape, strict=True))
    if not {"Y", "X"} <= sizes.keys():
        raise ValueError(f"its axes {''.join(dimensions)} lack Y or X")
    axes = "".join(axis for axis in KNOWN_AXES if sizes.get(axis, 1) > 1 or axis in "YX")
    others = [name for name in sizes if name not in tuple(axes)]
    pixels = pixels.transpose([list(sizes).index(name) for name in (*others, *axes)])
    images = []
    for indices in np.ndindex(pixels.shape[: len(others)]):
        labels = [f"{name}={n}" for name, n in zip(others, indices, strict=True) if sizes[name] > 1]
        name = " ".join(filter(None, (acquisition.name, *labels)))
        images.append(
            ImageData(
                pixels[indices],
                axes,
                "rgb" if sizes.get("S") == 3 else "separate" if "S" in axes else "grey",
                pixel_size=pixel_size,
                acquisition=replace(acquisition, name=name),
            )
        )
    return images
