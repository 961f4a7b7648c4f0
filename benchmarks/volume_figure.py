"""Draw docs/volume-before-after.png from a generated stack: python benchmarks/volume_figure.py"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from volume import ASPECT, PSF, compute_snr, draw_specimen, simulate_stack

import unblur

OUTPUT_PATH = Path(__file__).parent.parent / "docs" / "volume-before-after.png"
SHAPE, PEAK_COUNT = (32, 128, 128), 1000
ZOOM, GAP, LABEL_HEIGHT = 2, 6, 24


def draw_panel(volume, white, label):
    """The central XY section, above the central XZ section at the same scale."""
    depth, height, width = np.multiply(volume.shape, (ASPECT * ZOOM, ZOOM, ZOOM)).astype(int)
    panel = Image.new("L", (width + GAP, LABEL_HEIGHT + height + GAP + depth), 255)
    ImageDraw.Draw(panel).text((2, 3), label, 0, font_size=14)
    sections = volume[len(volume) // 2], volume[:, volume.shape[1] // 2]
    for section, top, length in zip(sections, (0, height + GAP), (height, depth), strict=True):
        image = Image.fromarray(np.uint8(255 * (section / white).clip(0, 1) ** 0.7))
        panel.paste(image.resize((width, length), Image.BICUBIC), (0, LABEL_HEIGHT + top))
    return np.asarray(panel)


if __name__ == "__main__":
    rng = np.random.default_rng(7)
    parts = [draw_specimen(kind, SHAPE, rng) for kind in ("cells", "fibres")]
    specimen = sum(part / np.quantile(part, 0.999) for part in parts)
    stack, expected = simulate_stack(specimen, PEAK_COUNT, rng)
    restored, white = unblur.restore(stack, PSF).image, np.quantile(expected, 0.999)
    panels = [
        draw_panel(stack, stack.max(), f"Widefield stack, {compute_snr(stack, expected):.1f} dB"),
        draw_panel(restored, white, f"Restored, {compute_snr(restored, expected):.1f} dB"),
        draw_panel(expected, white, "Ground truth"),
    ]
    Image.fromarray(np.hstack(panels)[:, :-GAP]).save(OUTPUT_PATH, optimize=True)
