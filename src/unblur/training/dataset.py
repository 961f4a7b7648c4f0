"""Finding and reading the training images."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch

from unblur.core.arrays import Array
from unblur.core.axes import AxisLayout
from unblur.core.normalization import Normalization
from unblur.io.registry import find_images, list_files, read_images


def find_training_images(directory: Path, excluded_directory: Path | None = None) -> list[Path]:
    """The images under ``directory``, less those under its subdirectory ``excluded_directory``."""
    excluded: set[Path] = set()
    if excluded_directory and directory.resolve() in excluded_directory.resolve().parents:
        excluded = {path.resolve() for path in list_files(excluded_directory)}
    return [path for path in find_images(directory) if path.resolve() not in excluded]


def read_planes(paths: Iterable[Path]) -> Iterator[Array]:
    """Every grey or RGB plane of the files as H×W×C, normalized as ``restore`` normalizes it."""
    for image in (image for path in paths for image in read_images(path)):
        layout = AxisLayout.from_shape(image.pixels.shape, **image.layout)
        for _, index in layout.iterate_groups():
            values = torch.from_numpy(layout.to_canonical(image.pixels)[index].astype(np.float32))
            normalized = Normalization.estimate(values[None]).normalize_values(values)
            yield normalized.nan_to_num(0, 0, 0).clamp(0, 1).permute(1, 2, 0).numpy()
