"""The component updates that take the page from one ``PageState`` to another."""

import html
from functools import partial
from itertools import zip_longest
from typing import Any

import gradio as gr
from PIL import Image

from unblur.batch.restoration import get_crop_slices
from unblur.session.controls import format_summary
from unblur.session.files import FileSession
from unblur.session.output import SessionOutput
from unblur.web.brush import format_brush_element
from unblur.web.images import (
    draw_overview,
    draw_psf,
    draw_psf_field,
    make_thumbnail,
    save_display_image,
)
from unblur.web.layout import FULL_SIZE, RESTORE_LABEL, WHOLE_IMAGE, Layout
from unblur.web.state import PageState

ZOOM_HINT = "Drag the divider to compare. Scroll or pinch on the image to zoom."
STRETCH_HINT = (
    "This image is dark, so it is shown stretched to full brightness. "
    "The download is not stretched, and will look as dark as the original."
)


def get_updates(layout: Layout, old: PageState, new: PageState) -> dict[Any, Any]:
    """Updates for the components that depend on what has changed."""

    def has_changed(*names: str) -> bool:
        return any(getattr(old, name) != getattr(new, name) for name in ("session", *names))

    updates: dict[Any, Any] = {}
    if has_changed("open_error"):
        message = _format_error(new.open_error)
        updates[layout.open_error] = gr.update(value=message, visible=bool(new.open_error))
    if not (session := new.session):
        return updates
    save_image = partial(save_display_image, directory=session.directory)
    updates[layout.status] = format_status(new)
    if has_changed("task"):
        updates[layout.timer] = gr.update(active=new.task is not None)
        file_count = len(session.input_paths)
        label = f"Restore all {file_count} files" if session.has_several_files else RESTORE_LABEL
        updates[layout.restore_button] = gr.update(value=label, interactive=not new.is_restoring)
        updates[layout.cancel_button] = gr.update(interactive=new.is_restoring)
    if has_changed():
        updates |= _get_opening_updates(layout, session, new.image_id)
    if has_changed("preview_crop") and new.preview_crop:
        overview = draw_overview(session.display_pixels, new.preview_crop)
        updates[layout.overview] = save_image(overview)
    if has_changed("options"):
        updates[layout.command] = session.format_command(new.options) if new.options else ""
    if has_changed("download_paths", "output"):
        for button, path in zip_longest(layout.download_buttons, new.download_paths):
            label = f"Download {path.name}" if path else "Download"
            updates[button] = gr.update(value=path and str(path), label=label, visible=bool(path))
    if has_changed("download_paths", "is_zoomed"):
        zoom = FULL_SIZE if new.is_zoomed else WHOLE_IMAGE
        updates[layout.zoom] = gr.update(value=zoom, visible=bool(new.download_paths))
    if has_changed("output", "centre", "is_zoomed", "viewport_size"):
        updates[layout.comparison] = tuple(map(save_image, _draw_comparison(session, new)))
    if has_changed("output"):
        updates |= _get_parameter_updates(layout, new.output, session)
    return updates


def format_status(state: PageState) -> str:
    """HTML that says what the page is doing or showing."""
    if state.task:
        activity = "Restoring" if state.is_restoring else "Previewing"
        label = f"{activity}: estimating the blur" if state.is_estimating else activity
        return (
            f'<label>{label}… <progress value="{state.fraction_complete:.2f}"></progress></label>'
        )
    if state.error:
        return _format_error(state.error)
    if state.is_cancelled:
        return "Cancelled."
    if isinstance(state.control_options, str):
        return _format_error(state.control_options)
    if state.output and state.download_paths:
        notes = "".join(f"<br>Note: {html.escape(notice)}." for notice in state.output.notices)
        errors = state.output.errors
        outcome = f"Done, but {len(errors)} of the files failed." if errors else "Done."
        return outcome + notes + "".join(map(_format_error, errors))
    return "This is a preview of the marked area."


def _get_opening_updates(layout: Layout, session: FileSession, image_id: int) -> dict[Any, Any]:
    """Several files get no brushes, since the strokes on one image do not fit the others."""
    has_brushes = not session.has_several_files
    hints = [ZOOM_HINT, STRETCH_HINT] if session.is_display_stretched else [ZOOM_HINT]
    if session.has_several_files:
        hints.append(f"This is {session.input_path.name}. The controls apply to every file.")
    thumbnail = make_thumbnail(session.display_pixels)
    return {
        **layout.controls.get_reset_updates(session.has_several_files),
        **{
            brush.canvas: format_brush_element(thumbnail, image_id, brush.layer)
            for brush in (layout.region_brush, layout.mask_brush)
        },
        layout.image_id: image_id,
        layout.workbench: gr.update(visible=True),
        layout.region_panel: gr.update(visible=has_brushes),
        layout.mask_panel: gr.update(visible=has_brushes),
        layout.hint: "<br>".join(map(html.escape, hints)),
    }


def _format_error(message: str) -> str:
    return f'<p role="alert">Error: {html.escape(message)}</p>'


def _draw_comparison(session: FileSession, state: PageState) -> tuple[Image.Image, ...]:
    if state.output:
        crop = session.get_crop(state.centre, state.viewport_size) if state.is_zoomed else None
        make_image = Image.fromarray if crop else make_thumbnail
        return tuple(make_image(pixels) for pixels in session.get_display_pair(state.output, crop))
    assert state.preview_crop
    return (make_thumbnail(session.display_pixels[get_crop_slices(state.preview_crop)]),) * 2


def _get_parameter_updates(
    layout: Layout, output: SessionOutput | None, session: FileSession
) -> dict[Any, Any]:
    save_image = partial(save_display_image, directory=session.directory)
    psf_path, summary, uncertainty_path, field_path = None, "", None, None
    if output:
        psf_path = save_image(draw_psf(output.psf.values))
        summary = format_summary(output.blur, output.noise, output.psf.confidence)
        if output.uncertainty is not None:
            uncertainty_path = save_image(make_thumbnail(output.uncertainty))
        if output.psf.field is not None:
            field_path = save_image(draw_psf_field(session.display_pixels, output.psf.field))
    return {
        layout.psf: psf_path,
        layout.parameters: summary,
        layout.uncertainty: gr.update(value=uncertainty_path, visible=bool(uncertainty_path)),
        layout.psf_field: gr.update(value=field_path, visible=bool(field_path)),
    }
