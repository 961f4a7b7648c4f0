"""Connects the page's events to a ``Controller``.

Input events only change the controller's state, and return at once. One further event, which the
browser never runs twice at a time, writes that state to the components. A late response therefore
cannot show an outdated result, and no failure reaches Gradio's error overlay.
"""

import json
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypedDict
from weakref import WeakSet

import gradio as gr

from unblur.core.options import RestoreOptions
from unblur.io.image_data import make_plane_image
from unblur.io.registry import write_images
from unblur.session.files import Upload
from unblur.simulation.samples import make_shaken_sample
from unblur.web.brush import BrushLayer, Stroke, rasterize_strokes
from unblur.web.controller import Controller, EventStamp
from unblur.web.controls import parse_options, parse_upload
from unblur.web.images import get_thumbnail_size
from unblur.web.layout import FULL_SIZE, Layout
from unblur.web.render import get_updates
from unblur.web.state import PageState

SAMPLE_CENTRE = (0.48, 0.3)  # the face
# The handlers run one at a time. They do no restoration, so none waits long.
EVENT_OPTIONS = {"concurrency_id": "events", "show_progress": "hidden", "api_visibility": "private"}
# Runs in the browser before each input event, and fills in its sequence number and BrowserState.
STAMP_EVENT_JS = """(controller, sequence, imageId, browserState, ...values) => [
    controller, window.unblurSequence = (window.unblurSequence ?? 0) + 1, imageId,
    JSON.stringify({strokes: window.unblurBrush.getLayers(imageId),
        viewport_size: window.unblurGetViewportSize()}), ...values]"""


class BrowserState(TypedDict):
    """What no component holds."""

    strokes: dict[BrushLayer, list[Stroke]]
    viewport_size: list[int]  # the comparison's width and height, in CSS pixels


class InputEvent(NamedTuple):
    stamp: EventStamp
    strokes: dict[BrushLayer, list[Stroke]]
    values: Sequence[Any]  # of the event's input components
    data: Any  # Gradio's details, such as a click's position


Action = Callable[[Controller, InputEvent], None]


class Page:
    def __init__(self, root_directory: Path) -> None:
        self._root_directory = root_directory
        self._executor = ThreadPoolExecutor(1)  # each restoration already uses every core
        self._controllers: WeakSet[Controller] = WeakSet()
        with gr.Blocks(title="unblur", analytics_enabled=False) as self.blocks:
            self._controller = gr.State(None, delete_callback=_close_controller)
            self._handled_sequence = gr.State(0)
            self._rendered_state = gr.State(PageState())
            self._sequence = gr.Number(0, visible=False)
            self._browser_state = gr.Textbox(visible=False)
            self._layout = Layout()
            self._connect_opening()
            self._connect_inputs()
            self._connect_rendering()

    def close(self) -> None:
        """Cancel every task, and wait until none can write another file."""
        for controller in list(self._controllers):
            controller.close()
        self._executor.shutdown(cancel_futures=True)

    def _connect_event(
        self,
        listener: Callable[..., Any],
        handler: Callable[..., Any],
        inputs: Sequence[Any] = (),
        outputs: Sequence[Any] = (),
    ) -> None:
        listener(
            fn=handler,
            inputs=[
                self._controller,
                self._sequence,
                self._layout.image_id,
                self._browser_state,
                *inputs,
            ],
            outputs=[self._handled_sequence, *outputs],
            js=STAMP_EVENT_JS,
            trigger_mode="always_last",
            preprocess=False,  # Gradio's preprocessing rejects a half-typed number
            **EVENT_OPTIONS,
        )

    def _connect_opening(self) -> None:
        upload = self._layout.upload
        outputs = [self._controller, upload]
        self._connect_event(upload.upload, self._open_files, [upload], outputs)
        self._connect_event(self._layout.sample_button.click, self._open_files, [], outputs)

    def _connect_inputs(self) -> None:
        layout = self._layout
        controls = list(layout.controls.components.values())

        def connect_action(listener: Callable[..., Any], action: Action, *inputs: Any) -> None:
            self._connect_event(listener, _make_handler(action), inputs)

        def set_options(controller: Controller, event: InputEvent) -> None:
            controller.set_options(event.stamp, self._parse_options(controller, event.values))

        def start_restore(controller: Controller, event: InputEvent) -> None:
            _set_mask(controller, event)
            _set_region(controller, event)
            controller.start_restore(event.stamp, self._parse_options(controller, event.values))

        on_change = partial(gr.on, [control.change for control in controls])
        connect_action(on_change, set_options, *controls)
        for brush, action in (layout.mask_brush, _set_mask), (layout.region_brush, _set_region):
            clear_js = f"imageId => window.unblurBrush.clearStrokes(imageId, '{brush.layer}')"
            clear_event = brush.clear_button.click(None, layout.image_id, js=clear_js)
            connect_action(brush.apply_button.click, action)
            connect_action(clear_event.then, action)
        connect_action(layout.restore_button.click, start_restore, *controls)
        connect_action(layout.cancel_button.click, _cancel_restore)
        connect_action(layout.zoom.input, _set_zoom, layout.zoom)
        connect_action(layout.overview.select, _set_centre)

    def _connect_rendering(self) -> None:
        layout, change_count = self._layout, gr.State(0)
        # Rendering rebuilds every component, which would slow the restoration on each tick.
        layout.timer.tick(
            _count_change,
            [self._controller, self._rendered_state, change_count],
            change_count,
            trigger_mode="always_last",
            **EVENT_OPTIONS,
        )
        gr.on(
            [self._handled_sequence.change, change_count.change],
            self._render_state,
            [self._controller, self._rendered_state],
            [*layout.list_outputs(), self._rendered_state],
            trigger_mode="always_last",
            show_progress_on=self._sequence,  # invisible; by default every output is marked busy
            **EVENT_OPTIONS,
        )

    def _open_files(
        self, controller: Controller | None, sequence: int, image_id: int, _: str, *uploads: Any
    ) -> tuple[int, Controller, None]:
        """Open the uploads, or else the sample, and empty the upload box for the next files."""
        controller = controller or Controller(self._root_directory, self._executor)
        self._controllers.add(controller)
        stamp = EventStamp(sequence, image_id)
        if not uploads:
            path = self._root_directory / "sample.png"
            if not path.exists():
                write_images(path, [make_plane_image(make_shaken_sample()[0])])
            controller.open_files(stamp, [Upload(path, path.name)], SAMPLE_CENTRE)
        elif uploads[0]:
            controller.open_files(stamp, list(map(parse_upload, uploads[0])))
        return sequence, controller, None

    def _parse_options(self, controller: Controller, values: Sequence[Any]) -> RestoreOptions | str:
        """The options, or the message that says why the controls are invalid."""
        values_by_name = dict(zip(self._layout.controls.components, values, strict=True))
        if not (session := controller.state.session):
            return "no image is open"
        try:
            return parse_options(values_by_name, session)
        except ValueError as error:
            return str(error)

    def _render_state(self, controller: Controller | None, rendered: PageState) -> dict[Any, Any]:
        state = controller.state if controller else PageState()
        return get_updates(self._layout, rendered, state) | {self._rendered_state: state}


def _count_change(controller: Controller | None, rendered: PageState, change_count: int) -> int:
    return change_count + (controller is not None and controller.state != rendered)


def _make_handler(action: Action) -> Callable[..., int]:
    def handle_event(
        data: gr.EventData,
        controller: Controller | None,
        sequence: int,
        image_id: int,
        browser_json: str,
        *values: Any,
    ) -> int:
        """Run ``action``, and return the sequence number, whose change triggers rendering."""
        if controller:
            try:
                stamp = EventStamp(sequence, image_id)
                browser_state: BrowserState = json.loads(browser_json)
                width, height = browser_state["viewport_size"]
                controller.set_viewport_size(stamp, (width, height))
                action(controller, InputEvent(stamp, browser_state["strokes"], values, data))
            except Exception as error:
                controller.report_error(error)
        return sequence

    return handle_event


def _set_centre(controller: Controller, event: InputEvent) -> None:
    if (position := event.data.index) and (session := controller.state.session):
        width, height = get_thumbnail_size(session.image.size)
        controller.set_centre(event.stamp, (position[0] / width, position[1] / height))


def _set_mask(controller: Controller, event: InputEvent) -> None:
    if session := controller.state.session:
        mask = rasterize_strokes(event.strokes["mask"], session.image.size)
        controller.set_mask(event.stamp, mask)


def _set_region(controller: Controller, event: InputEvent) -> None:
    if session := controller.state.session:
        mask = rasterize_strokes(event.strokes["region"], session.image.size)
        controller.set_region(event.stamp, mask)


def _set_zoom(controller: Controller, event: InputEvent) -> None:
    controller.set_zoom(event.stamp, event.values[0] == FULL_SIZE)


def _cancel_restore(controller: Controller, event: InputEvent) -> None:
    controller.cancel_restore(event.stamp)


def _close_controller(controller: Controller | None) -> None:
    if controller:
        controller.close()
