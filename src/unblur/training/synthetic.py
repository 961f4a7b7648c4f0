"""Generated images with what photographs lack: step edges at every scale, text, point sources."""

import string
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from unblur.core.arrays import Array
from unblur.training.psfs import draw_log_uniform

IMAGE_SIZE, SCAN_SIZE = 256, 640
SPECIMEN_STRIDE = 5  # every fifth generated image is a specimen
FONT_PATTERNS = (
    *("DejaVuSans.ttf", "DejaVuSans-*.ttf", "DejaVuSansMono*", "DejaVuSerif.ttf"),
    *("DejaVuSerif-*.ttf", "STIXGeneral*", "cmr10*", "cmss10*", "cmtt10*"),
)
CHARACTERS = 3 * string.ascii_lowercase + string.ascii_uppercase + string.digits + ".,-" + 18 * " "


def _draw_field(rng: Generator, sigma: float) -> Array:
    noise = rng.standard_normal((IMAGE_SIZE, IMAGE_SIZE))
    field = ndimage.gaussian_filter(noise, sigma, mode="wrap")
    return np.asarray(field / field.std())


def _draw_colour(rng: Generator, saturation: float) -> tuple[int, ...]:
    colour = rng.uniform(0, 1) * (1 - saturation) + rng.uniform(0, 1, 3) * saturation
    return tuple(int(value) for value in 255 * colour)


def _downsample_image(image: Image.Image, margin: int = 0) -> Array:
    box = (margin, margin, image.width - margin, image.height - margin)
    resized = image.resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BICUBIC, box)
    return np.array(resized, np.float64) / 255


def render_dead_leaves(rng: Generator) -> Array:
    """The dead leaves model: occluding shapes whose sizes follow a power law."""
    size = 3 * IMAGE_SIZE
    saturation, min_radius = rng.uniform(0.1, 0.9), rng.uniform(5, 30)
    palette = [_draw_colour(rng, saturation) for _ in range(rng.choice([3, 6, 40, 40]))]
    image = Image.new("RGB", (size, size), palette[0])
    drawing = ImageDraw.Draw(image)
    for _ in range(int(min(1500, 0.15 * (size / min_radius) ** 2))):
        radius = min(min_radius * (1 + rng.pareto(1.7)), size / 4)
        angles = np.linspace(0, 2 * np.pi, rng.choice([3, 4, 32, 32]), endpoint=False)
        outline = np.cos(angles) + 1j * np.sin(angles) * rng.uniform(0.15, 1) ** 2
        outline += 0.4 * rng.uniform(-1, 1) * 1j * outline.real**2
        outline = 2 * radius * outline * np.exp(2j * np.pi * rng.random())
        outline += complex(*rng.uniform(0, size, 2))
        colour = np.array(palette[rng.integers(len(palette))]) * rng.uniform(0.85, 1.1)
        vertices = [(point.real, point.imag) for point in outline]
        drawing.polygon(vertices, tuple(int(min(value, 255)) for value in colour))
    shading = 0.06 * _draw_field(rng, 10)
    shading += rng.uniform(0, 0.04) * _draw_field(rng, rng.uniform(0.5, 2))
    return np.asarray(np.clip(_downsample_image(image) * (1 + shading[..., None]), 0, 1))


@cache
def find_fonts() -> list[Path]:
    """Matplotlib's fonts, if the ``train`` extra is installed."""
    spec = find_spec("matplotlib")
    if spec is None or spec.origin is None:
        return []
    directory = Path(spec.origin).parent / "mpl-data/fonts/ttf"
    return sorted(path for pattern in FONT_PATTERNS for path in directory.glob(pattern))


def _draw_page(rng: Generator, size: int, font_size: float) -> Image.Image:
    """Random characters, in one of ``find_fonts`` or else in Pillow's default font."""
    colours = [
        rng.uniform(*limits) + rng.normal(0, 25, 3) * rng.random() ** 2
        for limits in ((150, 255), (0, 100))
    ]
    background, foreground = (
        tuple(colour.clip(0, 255).astype(int).tolist())
        for colour in colours[:: rng.choice([1, 1, 1, -1])]
    )
    line_count, line_length = int(size / font_size) + 1, int(2.4 * size / font_size)
    text = "\n".join("".join(rng.choice(list(CHARACTERS), line_length)) for _ in range(line_count))
    font = ImageFont.load_default(font_size)
    if paths := find_fonts():
        font = ImageFont.truetype(paths[rng.integers(len(paths))], font_size)
    page = Image.new("RGB", (size, size), background)
    spacing = font_size * rng.uniform(0.1, 0.6)
    ImageDraw.Draw(page).text((0, 0), text, foreground, font, spacing=spacing)
    return page


def render_scanned_text(rng: Generator) -> Array:
    page = _draw_page(rng, SCAN_SIZE, 2 * draw_log_uniform(rng, 9, 56))
    page = page.rotate(rng.normal(0, 6) * (rng.random() < 0.6), Image.Resampling.BICUBIC)
    return _downsample_image(page, margin=SCAN_SIZE // 10)


def render_screen_text(rng: Generator) -> Array:
    """Text on the pixel grid, with sharper edges than any resampled page has."""
    return np.array(_draw_page(rng, IMAGE_SIZE, draw_log_uniform(rng, 10, 36)), np.float64) / 255


def render_specimen(rng: Generator) -> Array:
    """Grey point sources on a dark background, alone or among cells and filaments."""
    points = np.zeros((IMAGE_SIZE, IMAGE_SIZE))
    count = rng.integers(30, 500)
    points[tuple(rng.integers(0, IMAGE_SIZE, (2, count)))] = rng.lognormal(0, 1, count)
    image = rng.uniform(0.01, 0.1) + ndimage.gaussian_filter(points, rng.uniform(0.4, 1.5))
    for _ in range(rng.choice([0, 1, 1, 2])):
        filaments = np.exp(-((rng.uniform(2, 10) * _draw_field(rng, rng.uniform(2, 9))) ** 2))
        cell_mask = _draw_field(rng, rng.uniform(4, 20)) > rng.uniform(-0.5, 1)
        emission = cell_mask * (rng.uniform(0.03, 0.3) + rng.uniform(0, 0.6) * filaments)
        image += ndimage.gaussian_filter(emission, rng.uniform(0, 0.8))
    return np.repeat(np.clip(image, 0, 1)[..., None], 3, axis=2)


def generate_images(count: int, seed: int = 0) -> list[Array]:
    """``count`` H×W×3 float16 images in [0, 1]."""
    renderers = [
        render_specimen,
        render_scanned_text,
        render_screen_text,
        *2 * [render_dead_leaves],
    ]

    def generate_image(index: int) -> Array:
        rng = np.random.default_rng([index, seed])
        return renderers[index % SPECIMEN_STRIDE](rng).astype(np.float16)

    with ThreadPoolExecutor(torch.get_num_threads()) as executor:
        return list(executor.map(generate_image, range(count)))
