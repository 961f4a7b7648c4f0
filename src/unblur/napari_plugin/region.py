"""A shapes or labels layer as a mask on an image layer's pixels."""

from typing import Any

import numpy as np
from napari.layers import Shapes
from scipy import ndimage

from unblur.core.arrays import Array
from unblur.napari_plugin.layers import get_full_resolution, get_unit_lengths, has_length_units


def rasterize_region(layer: Any, image_layer: Any, size: tuple[int, int]) -> Array:
    """The H×W pixels of ``image_layer`` that ``layer`` covers on screen, in any of its planes."""
    from_world = np.linalg.inv(_get_world_matrix(image_layer, layer))
    to_image = from_world @ _get_world_matrix(layer, image_layer)
    if isinstance(layer, Shapes):
        vertices = [shape[:, -2:] @ to_image[:2, :2].T + to_image[:2, 2] for shape in layer.data]
        shapes = Shapes(vertices, shape_type=layer.shape_type or "rectangle", ndim=2)
        mask = np.asarray(shapes.to_labels(size) > 0)
    else:
        labels = np.asarray(get_full_resolution(layer))
        covered = np.asarray(labels.reshape(-1, *labels.shape[-2:]).any(0))
        mask = ndimage.affine_transform(
            covered, np.linalg.inv(to_image), output_shape=size, order=0, mode="grid-constant"
        )
    if not mask.any():
        raise ValueError(
            f"the region {layer.name!r} covers no pixel of {image_layer.name!r}; mark the subject"
        )
    return mask


def _get_world_matrix(layer: Any, other_layer: Any) -> Array:
    """The 3×3 affine map of ``layer``'s rows and columns, in a unit common to both layers."""
    points = np.array([layer.data_to_world(point)[-2:] for point in ((1, 0), (0, 1), (0, 0))])
    if has_length_units(layer) and has_length_units(other_layer):
        points = points * get_unit_lengths(layer)[-2:]
    points[:2] -= points[2]
    return np.vstack([points.T, (0, 0, 1)])
