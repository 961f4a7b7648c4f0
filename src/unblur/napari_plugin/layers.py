"""Reading the data, axes and sampling of napari's layers, and making layers from a result."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from unblur.core.arrays import Array

if TYPE_CHECKING:
    from unblur.api import Result

AXES_BY_LABEL = {"t": "T", "time": "T", "z": "Z", "c": "C", "channel": "C"}
# What a result copies from its source, so that the two coincide on screen.
GEOMETRY_PROPERTIES = ("scale", "translate", "rotate", "shear", "units", "axis_labels")
DISPLAY_PROPERTIES = ("blending", "opacity", "gamma", "colormap", "rendering")


@dataclass(frozen=True, eq=False)
class LayerSnapshot:
    """What a worker thread needs of an image layer, which only the main thread may access."""

    name: str
    data: Any  # at full resolution, and possibly lazy
    axes: str  # as in ``ImageData``; Q marks an unlabelled axis
    spacings: Array  # in nanometres if ``has_length_units``, and otherwise the layer's scale
    has_length_units: bool
    properties: dict[str, Any]

    @classmethod
    def from_layer(cls, layer: Any) -> "LayerSnapshot":
        stack_axes = (AXES_BY_LABEL.get(label.lower(), "Q") for label in layer.axis_labels[:-2])
        names = (*GEOMETRY_PROPERTIES, *DISPLAY_PROPERTIES, "contrast_limits")
        return cls(
            layer.name,
            get_full_resolution(layer),
            "".join(stack_axes) + ("YXS" if layer.rgb else "YX"),
            np.abs(layer.scale) * get_unit_lengths(layer),
            has_length_units(layer),
            {name: getattr(layer, name) for name in names} | {"affine": layer.affine.affine_matrix},
        )

    @property
    def size(self) -> tuple[int, int]:
        """Height and width."""
        row_axis = self.axes.index("Y")
        return self.data.shape[row_axis], self.data.shape[row_axis + 1]

    def find_depth_axis(self) -> int | None:
        """The axis labelled Z, or else the only unlabelled one; None if the layer has neither."""
        if "Z" in self.axes:
            return self.axes.index("Z")
        axes = [i for i, axis in enumerate(self.axes) if axis == "Q" and self.data.shape[i] > 1]
        return axes[0] if len(axes) == 1 else None

    def get_voxel_spacings(self) -> Array:
        """``spacings`` along Z, Y and X; 0 for Z if there is no such axis."""
        depth_axis = self.find_depth_axis()
        depth_spacing = 0 if depth_axis is None else self.spacings[depth_axis]
        return np.array([depth_spacing, *self.spacings[-2:]])


def get_full_resolution(layer: Any) -> Any:
    return layer.data[0] if layer.multiscale else layer.data


def has_length_units(layer: Any) -> bool:
    return all(unit.is_compatible_with("nm") for unit in layer.units[-2:])


def get_unit_lengths(layer: Any) -> Array:
    """Each axis' unit in nanometres; 1 where it is not a length."""
    return np.array([(1 * u).m_as("nm") if u.is_compatible_with("nm") else 1 for u in layer.units])


def make_result_layers(source: LayerSnapshot, result: "Result") -> list[dict[str, Any]]:
    """The keywords of ``add_image`` for any uncertainty, and then for the restored image."""
    is_rgb = source.axes.endswith("S")
    properties = dict(source.properties)
    if result.method == "poisson-3d":  # its peaks are far above the source's
        del properties["contrast_limits"]
    metadata = {name: getattr(result, name) for name in ("psf", "blur", "noise", "confidence")}
    restored = {"data": result.image, "name": f"{source.name} unblurred", "metadata": metadata}
    layers = [properties | restored | {"rgb": is_rgb}]
    if (deviation := result.uncertainty) is not None:
        uncertainty = {
            "data": np.sqrt(np.square(deviation[..., :3]).mean(-1)) if is_rgb else deviation,
            "name": f"{source.name} uncertainty",
            "rgb": False,
            "colormap": "magma",
            "visible": False,  # it would add to a result whose blending is additive
        }
        geometry = {name: properties[name] for name in (*GEOMETRY_PROPERTIES, "affine")}
        layers.insert(0, geometry | uncertainty)
    return layers
