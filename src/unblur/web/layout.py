"""The page's components and their arrangement."""

from typing import Any

import gradio as gr

from unblur.web.brush import BrushLayer
from unblur.web.controls import Controls
from unblur.web.state import COMPARISON_HEIGHT

WHOLE_IMAGE, FULL_SIZE = "Whole image", "Full size"
MAX_DOWNLOAD_COUNT = 4  # the result, the region, the mask and the uncertainty
POLL_INTERVAL_SECONDS = 0.25
RESTORE_LABEL = "Restore the whole image"
INTRODUCTION = "# unblur\nDrop blurry photos to sharpen them. Everything stays on this computer."


class Layout:
    """Creates the components in the current ``gr.Blocks``."""

    def __init__(self) -> None:
        self.controls = Controls()
        self.image_id = gr.Number(0, visible=False)
        self.timer = gr.Timer(POLL_INTERVAL_SECONDS, active=False)
        gr.Markdown(INTRODUCTION)
        with gr.Row(equal_height=True):
            self.upload = gr.File(
                label="Your images", file_count="multiple", height=130, scale=3, elem_id="upload"
            )
            self.sample_button = gr.Button("Try the sample", scale=1)
        self.open_error = gr.HTML(visible=False, elem_id="open-error")
        with gr.Row(visible=False) as self.workbench:
            with gr.Column(scale=3):
                self._add_outputs()
            with gr.Column(scale=2):
                self._add_inputs()

    def _add_outputs(self) -> None:
        with gr.Row():
            self.restore_button = gr.Button(RESTORE_LABEL, variant="primary", scale=3)
            self.cancel_button = gr.Button("Cancel", interactive=False, scale=1, min_width=90)
        self.status = gr.HTML(elem_id="status")
        with gr.Row(elem_id="download"):
            self.download_buttons = [
                gr.DownloadButton(variant="secondary" if index else "primary", visible=False)
                for index in range(MAX_DOWNLOAD_COUNT)
            ]
        self.comparison = gr.ImageSlider(
            label="Before | After",
            format="png",
            interactive=False,
            height=COMPARISON_HEIGHT,
            max_height=COMPARISON_HEIGHT,
            buttons=["fullscreen"],
            elem_id="comparison",
        )
        self.hint = gr.HTML(padding=False, elem_id="hint")
        self.zoom = gr.Radio(
            [WHOLE_IMAGE, FULL_SIZE],
            value=WHOLE_IMAGE,
            show_label=False,
            visible=False,
            elem_id="zoom",
        )
        self.command = gr.Textbox(
            label="Equivalent command", interactive=False, buttons=["copy"], elem_id="command"
        )
        self.psf_field = _add_image(
            "PSF field: dark areas stay as they are", visible=False, elem_id="psf-field"
        )
        self.uncertainty = _add_image(
            "Uncertainty: bright is uncertain", visible=False, height=320, elem_id="uncertainty"
        )

    def _add_inputs(self) -> None:
        self.overview = _add_image("Click to move the preview", height=200, elem_id="overview")
        with gr.Accordion("Deblur one subject", open=False) as self.region_panel:
            gr.Markdown("Box or paint the blurred subject. The rest stays as it is.")
            self.region_brush = Brush("region", "Deblur the subject")
        self.controls.add_blur_controls()
        with gr.Row():
            self.psf = _add_image("PSF", height=120, scale=1, min_width=120, elem_id="psf")
            self.parameters = gr.Textbox(
                label="In use",
                lines=2,
                interactive=False,
                scale=2,
                min_width=160,
                elem_id="parameters",
            )
        self.controls.add_tuning_controls()
        with gr.Accordion("Fill in scratches and spots", open=False) as self.mask_panel:
            gr.Markdown("Paint over what should go.")
            self.mask_brush = Brush("mask", "Fill the painted areas")
        with gr.Accordion("Advanced", open=False):
            self.controls.add_advanced_controls()

    def list_outputs(self) -> list[Any]:
        """Every component that rendering may update."""
        return [
            *(value for value in vars(self).values() if isinstance(value, gr.blocks.Block)),
            *self.controls.components.values(),
            *self.download_buttons,
            self.region_brush.canvas,
            self.mask_brush.canvas,
        ]


class Brush:
    """Creates a canvas for the strokes of ``layer``, and its buttons."""

    def __init__(self, layer: BrushLayer, apply_label: str) -> None:
        self.layer = layer
        self.canvas = gr.HTML(elem_id=f"{layer}-brush", padding=False, js_on_load=None)
        with gr.Row():
            self.apply_button = gr.Button(apply_label, scale=3)
            self.clear_button = gr.Button("Clear", scale=1, min_width=70, elem_id=f"clear-{layer}")


def _add_image(label: str, **options: Any) -> Any:
    return gr.Image(label=label, interactive=False, format="png", buttons=[], **options)
