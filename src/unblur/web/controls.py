"""The controls that specify ``RestoreOptions``."""

import json
import math
from pathlib import Path
from typing import Any, get_args

import gradio as gr

from unblur.core.options import Method, RestoreOptions
from unblur.session.controls import (
    FAMILIES_BY_LABEL,
    TEXT_FIELDS,
    TUNING_SLIDERS,
    SliderSpec,
    make_options,
)
from unblur.session.files import FileSession, Upload

AUTOMATIC, PSF_FILE = "Automatic", "PSF file"
# For each parametric blur, its family in a PSF spec and the sliders that give its parameters.
PARAMETRIC_BLURS = {
    "Motion": ("motion", ["length", "angle"]),
    "Defocus": ("disk", ["radius"]),
    "Gaussian": ("gaussian", ["sigma"]),
}
SLIDERS = {
    "length": SliderSpec("Length (pixels)", 2, 150, 15, 0.5),
    "angle": SliderSpec("Angle (degrees anticlockwise)", -180, 180, 0, 1),
    "radius": SliderSpec("Radius (pixels)", 0.5, 40, 3, 0.1),
    "sigma": SliderSpec("Sigma (pixels)", 0.3, 12, 1.5, 0.1),
    **TUNING_SLIDERS,
}
DEFAULT_VALUES: dict[str, Any] = {name: spec.value for name, spec in SLIDERS.items()} | {
    "blur": AUTOMATIC,
    "family": next(iter(FAMILIES_BY_LABEL)),
    "psf_file": None,
    "uncertainty": False,
    "method": "auto",
    "denoise_only": False,
    **dict.fromkeys(TEXT_FIELDS, ""),
}


class Controls:
    """The components, by name. Each ``add_`` method lays some out in the current container."""

    def __init__(self) -> None:
        self.components: dict[str, Any] = {}

    def add_blur_controls(self) -> None:
        blur = gr.Radio([AUTOMATIC, *PARAMETRIC_BLURS, PSF_FILE], value=AUTOMATIC, label="Blur")
        self.components["blur"] = blur
        blurs_by_control = {
            name: label for label, (_, names) in PARAMETRIC_BLURS.items() for name in names
        }
        for name in blurs_by_control:
            self._add_slider(name, visible=False)
        self.components["psf_file"] = gr.File(
            label="PSF: the image of a point", height=120, visible=False, elem_id="psf-file"
        )
        self.components["family"] = gr.Radio(
            list(FAMILIES_BY_LABEL),
            value=DEFAULT_VALUES["family"],
            label="Kind of blur to estimate",
            info="Name it if the blur is missed or misjudged",
        )
        blurs_by_control |= {"psf_file": PSF_FILE, "family": AUTOMATIC}
        blur.change(  # in the browser, so that it cannot lag behind the choice
            None,
            blur,
            [self.components[name] for name in blurs_by_control],
            js=f"blur => {json.dumps(list(blurs_by_control.values()))}"
            ".map(owner => ({__type__: 'update', visible: owner === blur}))",
        )

    def add_tuning_controls(self) -> None:
        self._add_slider("smooth")
        self._add_slider("detail")
        self.components["uncertainty"] = gr.Checkbox(label="Show the uncertainty (slower)")

    def add_advanced_controls(self) -> None:
        self.components["denoise_only"] = gr.Checkbox(
            label="Denoise only", info="Ignores the blur and the subject"
        )
        for name, spec in TEXT_FIELDS.items():
            self.components[name] = gr.Textbox(**vars(spec), max_lines=1, elem_id=name)
        self.components["method"] = gr.Dropdown(
            get_args(Method),
            label="Method",
            info="poisson conserves flux. Those after it are baselines, without uncertainty",
        )

    def get_reset_updates(self, has_several_files: bool) -> dict[Any, Any]:
        updates = {component: DEFAULT_VALUES[name] for name, component in self.components.items()}
        uncertainty = gr.update(value=False, visible=not has_several_files)
        return updates | {self.components["uncertainty"]: uncertainty}

    def _add_slider(self, name: str, visible: bool = True) -> None:
        self.components[name] = gr.Slider(**vars(SLIDERS[name]), visible=visible, elem_id=name)


def parse_options(values: dict[str, Any], session: FileSession) -> RestoreOptions:
    """The options for the controls' raw ``values``, by name. Raises ``ValueError`` if invalid."""
    numbers = {name: parse_slider_value(name, values[name]) for name in SLIDERS}
    psf: Path | str | None = None
    if values["denoise_only"]:
        psf = "none"
    elif values["blur"] == PSF_FILE:
        if not (upload := values["psf_file"]):
            raise ValueError("no PSF file is chosen; choose one, or another kind of blur")
        psf = session.import_file(parse_upload(upload))
    elif values["blur"] != AUTOMATIC:
        family, names = PARAMETRIC_BLURS[values["blur"]]
        psf = f"{family}:" + ",".join(f"{numbers[name]:g}" for name in names)
    uncertainty = values["uncertainty"] and not session.has_several_files
    return make_options(values | numbers | {"uncertainty": uncertainty}, psf)


def parse_slider_value(name: str, value: float | None) -> float:
    """The value that the slider will show once it loses focus.

    While the user types, its box may be empty (None) or out of range.
    """
    spec, value = SLIDERS[name], value or 0
    if name == "angle":
        value = math.fmod(value, 180) if abs(value) > 180 else value  # as in page.js
    return float(min(max(value, spec.minimum), spec.maximum))


def parse_upload(upload: dict[str, Any]) -> Upload:
    """The path of a ``gr.File`` value, and the file's name before Gradio sanitized it."""
    path = Path(upload["path"])
    return Upload(path, upload.get("orig_name") or path.name)
