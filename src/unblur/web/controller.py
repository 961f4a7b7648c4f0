"""The transitions of one tab's ``PageState``, independent of Gradio.

Events can arrive in any order, and tasks can finish after they have become obsolete. Each event
therefore carries an ``EventStamp``, and only ``PageState.task`` may change the state.
"""

import re
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Executor
from dataclasses import replace
from pathlib import Path
from threading import RLock
from typing import Any, NamedTuple

import numpy as np

from unblur.batch.options import Crop
from unblur.core.arrays import Array
from unblur.core.errors import format_error
from unblur.core.options import RestoreOptions
from unblur.session.files import FileSession, Upload
from unblur.session.image import get_estimate_key
from unblur.session.output import SessionOutput
from unblur.web.state import PageState, Task


class EventStamp(NamedTuple):
    """What the browser recorded when it sent an event."""

    sequence: int  # increases with each event
    image_id: int  # of the image on screen


class Controller:
    """Applies events to ``state``, and runs its tasks on ``executor``, which has one thread."""

    def __init__(self, root_directory: Path, executor: Executor) -> None:
        self.state = PageState()
        self._root_directory = root_directory
        self._executor = executor
        self._lock = RLock()
        self._sequences_by_topic: dict[str, int] = {}

    def open_files(
        self, stamp: EventStamp, uploads: Sequence[Upload], centre: tuple[float, float] = (0.5, 0.5)
    ) -> None:
        """Replace the whole state. If no upload can be read, only ``open_error`` changes."""
        if stamp.sequence <= self._sequences_by_topic.get("image", 0):
            return
        try:
            session = FileSession(self._root_directory, uploads)
        except Exception as error:
            self._update_state(open_error=self._remove_directories(format_error(error)))
            return
        with self._lock:
            self._sequences_by_topic["image"] = stamp.sequence
            image_id = self.state.image_id + 1
            self.close()
            self.state = PageState(session, image_id, centre=centre)
            self._refresh_preview()

    def set_options(self, stamp: EventStamp, options: RestoreOptions | str) -> None:
        with self._lock:
            if self._accept_event("options", stamp) and options != self.state.control_options:
                self._update_state(control_options=options)
                self._refresh_preview()

    def set_mask(self, stamp: EventStamp, mask: Array | None) -> None:
        with self._lock:
            if self._accept_event("mask", stamp) and self.state.session:
                path = None if mask is None else self.state.session.write_mask(mask)
                if path != self.state.mask_path:
                    self._update_state(mask_path=path)
                    self._refresh_preview()

    def set_region(self, stamp: EventStamp, mask: Array | None) -> None:
        """Mark the subject, as a box if ``mask`` is one, and centre the preview on it."""
        with self._lock:
            if not (self._accept_event("region", stamp) and (session := self.state.session)):
                return
            region: Path | Crop | None = None
            centre = self.state.centre
            if mask is not None and mask.any():
                left, top, width, height = box = _find_bounding_box(mask)
                is_box = np.count_nonzero(mask) == width * height
                region = box if is_box else session.write_mask(mask, "region")
                centre = (left + width / 2) / mask.shape[1], (top + height / 2) / mask.shape[0]
            if region != self.state.region:
                self._update_state(region=region, centre=centre)
                self._refresh_preview()

    def set_viewport_size(self, stamp: EventStamp, size: tuple[int, int]) -> None:
        with self._lock:
            if self._accept_event("viewport", stamp) and min(size) > 0:
                self._update_state(viewport_size=size)

    def set_centre(self, stamp: EventStamp, centre: tuple[float, float]) -> None:
        with self._lock:
            if self._accept_event("centre", stamp):
                self._update_state(centre=centre)
                self.set_zoom(stamp, True)
                if not self.state.is_restoring:
                    self._refresh_preview()

    def set_zoom(self, stamp: EventStamp, is_zoomed: bool) -> None:
        with self._lock:
            if self._accept_event("zoom", stamp):
                self._update_state(is_zoomed=is_zoomed)

    def start_restore(self, stamp: EventStamp, options: RestoreOptions | str) -> None:
        """Restore the whole image, unless a later event has already changed ``options``."""
        with self._lock:
            self.set_options(stamp, options)
            if not self._accept_event("restore", stamp) or options != self.state.control_options:
                return
            if isinstance(options, str):
                self._end_task(error=options)
            elif not self.state.is_restoring:
                self._update_state(is_zoomed=False)
                self._start_task(None)

    def cancel_restore(self, stamp: EventStamp) -> None:
        with self._lock:
            if self._accept_event("restore", stamp) and self.state.is_restoring:
                self._end_task(is_cancelled=True)

    def report_error(self, error: Exception) -> None:
        self._end_task(error=self._remove_directories(format_error(error)))

    def close(self) -> None:
        """Cancel the task, and delete the session's files once the task has stopped."""
        with self._lock:
            session, self.state = self.state.session, PageState()
        if session:
            self._executor.submit(session.close)

    def _remove_directories(self, text: str) -> str:
        """Reduce the temporary paths in ``text`` to the file names that the user knows."""
        return re.sub(re.escape(str(self._root_directory)) + r"(?:[/\\][\w-]+)*[/\\]", "", text)

    def _accept_event(self, topic: str, stamp: EventStamp) -> bool:
        """Record and accept an event that is about this image and the newest on ``topic``."""
        last_sequence = self._sequences_by_topic.get(topic, 0)
        if stamp.image_id != self.state.image_id or stamp.sequence <= last_sequence:
            return False
        self._sequences_by_topic[topic] = stamp.sequence
        return True

    def _update_state(self, **changes: Any) -> None:
        with self._lock:
            self.state = replace(self.state, **changes)

    def _refresh_preview(self) -> None:
        if self.state.current_output or self.state.options is None:
            self._end_task()
        else:
            self._start_task(self.state.preview_crop)

    def _start_task(self, crop: Crop | None) -> None:
        session, options = self.state.session, self.state.options
        if session and options:
            task = Task(session, options, crop)
            self._update_state(
                task=task, is_estimating=False, fraction_complete=0.0, error="", is_cancelled=False
            )
            self._executor.submit(self._run_task, task)

    def _end_task(self, error: str = "", is_cancelled: bool = False) -> None:
        with self._lock:
            output = self.state.current_output
            self._update_state(task=None, output=output, error=error, is_cancelled=is_cancelled)

    def _run_task(self, task: Task) -> None:
        try:
            output = self._compute_output(task)
        except Exception as error:  # including CancelledError, after which the task is obsolete
            with self._lock:
                if self.state.task is task:
                    self.report_error(error)
        else:
            output = replace(
                output,
                blur=self._remove_directories(output.blur),
                notices=tuple(map(self._remove_directories, output.notices)),
                errors=tuple(map(self._remove_directories, output.errors)),
            )
            with self._lock:
                if self.state.task is task:
                    self._update_state(task=None, output=output)

    def _compute_output(self, task: Task) -> SessionOutput:
        def needs_estimate(current: Task) -> bool:
            # The blur search continues for a newer task that would repeat it.
            return (
                current.session is task.session
                and current.options.psf is None
                and get_estimate_key(current.options) == get_estimate_key(task.options)
            )

        progress = self._make_progress_callback(lambda current: current is task, False)
        progress(0.0)
        if task.options.psf is None:
            task.session.estimate_psf(
                task.options, self._make_progress_callback(needs_estimate, True)
            )
            progress(0.0)
        if task.crop is None:
            return task.session.restore_files(task.options, progress)
        return task.session.compute_preview(task.options, task.crop, progress)

    def _make_progress_callback(
        self, is_needed_by: Callable[[Task], bool], is_estimating: bool
    ) -> Callable[[float], None]:
        def report_progress(fraction_complete: float) -> None:
            with self._lock:
                if self.state.task is None or not is_needed_by(self.state.task):
                    raise CancelledError
                self._update_state(is_estimating=is_estimating, fraction_complete=fraction_complete)

        return report_progress


def _find_bounding_box(mask: Array) -> Crop:
    columns, rows = (np.flatnonzero(mask.any(axis)).tolist() for axis in (0, 1))
    return columns[0], rows[0], columns[-1] + 1 - columns[0], rows[-1] + 1 - rows[0]
