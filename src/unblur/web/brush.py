"""The server's side of the brush in ``brush.js``."""

import base64
import io
from typing import Literal, TypedDict

import numpy as np
from PIL import Image, ImageDraw

from unblur.core.arrays import Array

MIN_STROKE_RADIUS = 0.5  # in pixels

BrushLayer = Literal["mask", "region"]  # the option that the strokes give


class Stroke(TypedDict):
    """A polyline, or a box between its ends. Lengths are fractions of the image's width."""

    points: list[list[float]]  # x, y
    diameter: float
    is_eraser: bool
    is_box: bool


def format_brush_element(image: Image.Image, image_id: int, layer: BrushLayer) -> str:
    """The HTML of a brush over ``image``, which has no strokes if ``image_id`` is new."""
    image.save(buffer := io.BytesIO(), "JPEG", quality=92)
    source = "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
    return f'<unblur-brush layer="{layer}" image-id="{image_id}" src="{source}"></unblur-brush>'


def rasterize_strokes(strokes: list[Stroke], image_size: tuple[int, int]) -> Array | None:
    """A boolean mask of ``image_size``, which is (height, width); None without strokes."""
    if not strokes:
        return None
    height, width = image_size
    mask = Image.new("1", (width, height))
    canvas = ImageDraw.Draw(mask)
    for stroke in strokes:
        points = [(x * width, y * width) for x, y in stroke["points"]]
        value = int(not stroke["is_eraser"])
        if stroke["is_box"]:
            (left, top), (right, bottom) = np.sort(np.rint([points[0], points[-1]]), 0).tolist()
            if left < right and top < bottom:  # a click is no box
                canvas.rectangle((left, top, right - 1, bottom - 1), value)
            continue
        radius = max(stroke["diameter"] * width / 2, MIN_STROKE_RADIUS)
        canvas.line(points, value, round(2 * radius))
        for point in points:  # round caps and joins
            canvas.circle(point, radius, value)
    return np.asarray(mask)
