"""The widget's inputs, and the ``Request`` that they specify."""

from typing import Any, get_args

from magicgui import widgets
from napari.layers import Image, Labels, Shapes

from unblur.core.options import Method
from unblur.napari_plugin.layers import LayerSnapshot
from unblur.napari_plugin.psfs import OpticalSource
from unblur.napari_plugin.region import rasterize_region
from unblur.napari_plugin.worker import Request
from unblur.psf.optical_specs import DEFAULT_PINHOLE, PARAMETERS, REQUIRED_EXAMPLES
from unblur.session.controls import FAMILIES_BY_LABEL, TEXT_FIELDS, TUNING_SLIDERS

ESTIMATED, LAYER, WIDEFIELD, CONFOCAL = "Estimated", "Layer", "Widefield optics", "Confocal optics"
NO_BLUR = "None: denoise only"
OPTICS_LABELS = {
    "na": "Numerical aperture",
    "wavelength": "Emission (nm)",
    "index": "Immersion index",
    "pinhole": "Pinhole (AU)",
}
VOXEL_NAMES = ("voxel_z", "voxel_y", "voxel_x")
MAX_VOXEL_LENGTH = 1e6  # in nanometres
# The inputs that only some PSF sources show.
NAMES_BY_SOURCE = {
    ESTIMATED: ("family", "region"),
    LAYER: ("psf_layer", "region"),
    WIDEFIELD: (*REQUIRED_EXAMPLES, *VOXEL_NAMES, "region"),
    CONFOCAL: (*OPTICS_LABELS, *VOXEL_NAMES, "region"),
    NO_BLUR: (),
}


class Form:
    """``inputs`` holds magicgui widgets by name. Its layer choices follow those of ``viewer``."""

    def __init__(self, viewer: Any) -> None:
        self._viewer = viewer
        self.inputs = widgets.Container(
            widgets=[
                self._make_layer_box("image", "Image", Image),
                widgets.ComboBox(name="psf_source", label="PSF", choices=list(NAMES_BY_SOURCE)),
                widgets.ComboBox(name="family", label="Kind of blur", choices=[*FAMILIES_BY_LABEL]),
                self._make_layer_box("psf_layer", "PSF layer", Image, nullable=True),
                *_make_optics_inputs(),
                self._make_layer_box("region", "Region", Shapes | Labels, nullable=True),
                *_make_tuning_inputs(),
            ]
        )
        self._calibration: list[float] | None = None
        for event in (viewer.layers.events.inserted, viewer.layers.events.removed):
            event.connect(self._update_choices)
        viewer.layers.events.connect(self._handle_layer_event)
        viewer.layers.selection.events.active.connect(self._follow_selection)
        self.inputs.image.changed.connect(self._update_voxel_size)
        self.inputs.psf_source.changed.connect(self._update_visibility)
        self._follow_selection()
        self._update_voxel_size()
        self._update_visibility()

    def make_request(self) -> Request:
        values = {widget.name: widget.value for widget in self.inputs}
        if (layer := values["image"]) is None:
            raise ValueError("there is no image layer; open an image")
        image, source = LayerSnapshot.from_layer(layer), values["psf_source"]
        psf: LayerSnapshot | OpticalSource | str | None = "none" if source == NO_BLUR else None
        if source == LAYER:
            if values["psf_layer"] in (None, layer):
                raise ValueError(f"choose a PSF layer other than the image, {layer.name!r}")
            psf = LayerSnapshot.from_layer(values["psf_layer"])
        elif source in (WIDEFIELD, CONFOCAL):
            keys = [name for name in NAMES_BY_SOURCE[source] if name in OPTICS_LABELS]
            arguments = ",".join(f"{key}={values[key]:g}" for key in keys)
            z, y, x = (values[name] for name in VOXEL_NAMES)
            psf = OpticalSource(f"{source.split()[0]}:{arguments}", (z, y, x))
        region = None
        if values["region"] is not None and source != NO_BLUR:
            region = rasterize_region(values["region"], layer, image.size)
        return Request(image, psf, region, values)

    def _make_layer_box(self, name: str, label: str, kind: Any, nullable: bool = False) -> Any:
        layers = self._viewer.layers

        def list_choices(_: Any) -> list[tuple[str, Any]]:
            return [(layer.name, layer) for layer in layers if isinstance(layer, kind)]

        return widgets.ComboBox(name=name, label=label, choices=list_choices, nullable=nullable)

    def _handle_layer_event(self, event: Any) -> None:
        if event.type == "name":
            self._update_choices()
        elif event.type in ("scale", "units", "axis_labels"):
            self._update_voxel_size()

    def _update_choices(self) -> None:
        self.inputs.reset_choices()

    def _follow_selection(self) -> None:
        """Selecting a shapes or labels layer, to draw the region, keeps the image."""
        if isinstance(layer := self._viewer.layers.selection.active, Image):
            self._update_choices()
            self.inputs.image.value = layer

    def _update_voxel_size(self) -> None:
        """Show the image's own voxel size. A typed one stays while that does not change."""
        lengths = [0.0] * 3
        if (layer := self.inputs.image.value) is not None:
            image = LayerSnapshot.from_layer(layer)
            lengths = image.get_voxel_spacings().tolist() if image.has_length_units else lengths
        if lengths != self._calibration:
            self._calibration = lengths
            for name, length in zip(VOXEL_NAMES, lengths, strict=True):
                self.inputs[name].value = min(length, MAX_VOXEL_LENGTH)

    def _update_visibility(self) -> None:
        for name in set().union(*NAMES_BY_SOURCE.values()):
            self.inputs[name].visible = name in NAMES_BY_SOURCE[self.inputs.psf_source.value]


def _make_optics_inputs() -> list[Any]:
    defaults = REQUIRED_EXAMPLES | {"pinhole": DEFAULT_PINHOLE}
    boxes = []
    for name, label in OPTICS_LABELS.items():
        *_, low, high = PARAMETERS[name]
        step = 1 if name == "wavelength" else 0.001
        boxes.append(
            widgets.FloatSpinBox(
                name=name, label=label, value=defaults[name], min=low, max=high, step=step
            )
        )
    for name in VOXEL_NAMES:
        label = f"Voxel {name[-1].upper()} (nm)"
        boxes.append(widgets.FloatSpinBox(name=name, label=label, max=MAX_VOXEL_LENGTH, step=0.01))
        boxes[-1].native.setSpecialValueText("unknown")
    return boxes


def _make_tuning_inputs() -> list[Any]:
    inputs = [
        widgets.FloatSlider(
            name=name,
            label=spec.label,
            value=spec.value,
            min=spec.minimum,
            max=spec.maximum,
            step=spec.step,
            tooltip=spec.info,
        )
        for name, spec in TUNING_SLIDERS.items()
    ]
    for name, spec in TEXT_FIELDS.items():
        inputs.append(widgets.LineEdit(name=name, label=spec.label, tooltip=spec.info))
        inputs[-1].native.setPlaceholderText(spec.placeholder)
    return [
        *inputs,
        widgets.ComboBox(name="method", label="Method", choices=get_args(Method)),
        widgets.CheckBox(name="uncertainty", text="Add the uncertainty (slower)", value=True),
    ]
