"""Restoring a layer on a worker thread, independent of Qt."""

from collections.abc import Hashable, Mapping
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from threading import Event
from typing import Any, NamedTuple

import numpy as np

from unblur.batch.restoration import find_volume_layout
from unblur.core.arrays import Array
from unblur.core.options import RestoreOptions
from unblur.io.image_data import ImageData, check_size
from unblur.napari_plugin.layers import LayerSnapshot, make_result_layers
from unblur.napari_plugin.psfs import (
    OpticalSource,
    compute_optical_psf,
    load_layer_psf,
    require_depth_axis,
)
from unblur.session.controls import format_summary, make_options
from unblur.session.image import ImageSession, get_content_key


@dataclass(frozen=True, eq=False)
class Request:
    """The form's contents when Restore was pressed."""

    image: LayerSnapshot
    psf: LayerSnapshot | OpticalSource | str | None  # None estimates it
    region: Array | None
    control_values: Mapping[str, Any]  # as ``make_options`` takes them


class Response(NamedTuple):
    layers: list[dict[str, Any]]  # the keywords of add_image
    summary: str


class Task:
    """The progress and cancellation of one request."""

    def __init__(self) -> None:
        self.stage = "Loading"
        self.fraction_complete = 0.0
        self._cancelled = Event()

    @property
    def is_cancelled(self) -> bool:
        return self._cancelled.is_set()

    def cancel(self) -> None:
        self._cancelled.set()

    def report_progress(self, stage: str, fraction_complete: float) -> None:
        if self.is_cancelled:
            raise CancelledError
        self.stage, self.fraction_complete = stage, fraction_complete


class Worker:
    """Runs one request at a time, and keeps the last image's blind estimates."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1)
        self._sessions: dict[Hashable, ImageSession] = {}

    def submit_request(self, request: Request, task: Task) -> Future[Response]:
        return self._executor.submit(self._restore_layer, request, task)

    def _restore_layer(self, request: Request, task: Task) -> Response:
        options = _make_layer_options(request)
        session = self._open_session(request.image, is_blind=options.psf is None)
        notices = []
        if find_volume_layout(session.image, options):
            if request.region is not None:
                raise ValueError("a region needs a 2-D PSF; choose no region for a 3-D one")
            if options.uncertainty:
                notices.append("3-D deconvolution gives no uncertainty.")
            options = replace(options, uncertainty=False)
        elif request.image.axes[0] != "Y":
            notices.append("Restored plane by plane; 3-D deconvolution needs a 3-D PSF or optics.")
        session.estimate_psf(options, partial(task.report_progress, "Estimating the blur"))
        result = session.restore_pixels(options, partial(task.report_progress, "Restoring"))
        summary = format_summary(result.blur, float(np.median(result.noise)), result.confidence)
        return Response(make_result_layers(request.image, result), "\n".join([summary, *notices]))

    def _open_session(self, layer: LayerSnapshot, is_blind: bool) -> ImageSession:
        check_size(*layer.data.shape[: layer.axes.index("X") + 1])
        pixels = np.asarray(layer.data)
        session = ImageSession(
            ImageData(pixels, layer.axes, "rgb" if "S" in layer.axes else "grey")
        )
        if is_blind:
            key = layer.axes, get_content_key(pixels)  # a layer's data can be edited in place
            session = self._sessions.get(key, session)
            self._sessions = {key: session}
        return session


def _make_layer_options(request: Request) -> RestoreOptions:
    image, psf = request.image, request.psf
    named_psf = None
    if isinstance(psf, LayerSnapshot):
        named_psf = load_layer_psf(psf, image)
    elif isinstance(psf, OpticalSource):
        named_psf = compute_optical_psf(psf, image)
    is_volume = named_psf is not None and named_psf.values.ndim == 3
    return replace(
        make_options(request.control_values, named_psf or psf),
        region=request.region,
        depth_axis=require_depth_axis(image) if is_volume else None,
        # Restored peaks can exceed an integer's range, but napari shows float RGB from 0 to 1.
        dtype=None if "S" in image.axes else np.result_type(image.data.dtype, np.float32),
    )
