"""The experiment's results as an image grid, a Markdown table and JSON."""

import json
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from unblur.compare.experiment import Comparison
from unblur.compare.figure import draw_labelled_grid
from unblur.core.arrays import Array
from unblur.io.atomic import write_atomically
from unblur.io.image_data import make_plane_image
from unblur.io.registry import write_images

REPORT_FILE_NAMES = ("grid.png", "table.md", "table.json")
TABLE_HEADER = "| Noise | Method | PSNR (dB) | SSIM | LPIPS | Seconds |\n|---|---|---|---|---|---|"
TABLE_ROW_FORMAT = "| {noise} | {method} | {psnr:.2f} | {ssim:.3f} | {lpips:.3f} | {seconds:.2f} |"
MAX_GRID_ROWS_PER_NOISE_LEVEL = 8


def write_report(output_directory: Path, comparisons: list[Comparison]) -> str:
    """Write ``REPORT_FILE_NAMES`` in ``output_directory``, and return the Markdown table."""
    grid_path, table_path, json_path = (output_directory / name for name in REPORT_FILE_NAMES)
    groups: dict[float, list[Comparison]] = {}
    for comparison in comparisons:
        groups.setdefault(comparison.noise, []).append(comparison)

    grid_rows = [
        _make_grid_row(comparison)
        for group in groups.values()
        for comparison in group[:MAX_GRID_ROWS_PER_NOISE_LEVEL]
    ]
    write_images(grid_path, [make_plane_image(np.asarray(draw_labelled_grid(grid_rows)))])

    mean_scores = [row for group in groups.values() for row in _average_scores(group)]
    image_scores = [
        {"image": comparison.image_name, "noise": comparison.noise, "method": method} | scores
        for comparison in comparisons
        for method, scores in comparison.scores.items()
    ]
    table = "\n".join([TABLE_HEADER, *(TABLE_ROW_FORMAT.format(**row) for row in mean_scores)])
    _write_text(table_path, table)
    _write_text(json_path, json.dumps({"means": mean_scores, "pictures": image_scores}, indent=1))
    return table


def _average_scores(group: list[Comparison]) -> list[dict[str, Any]]:
    """For each method, its mean scores over comparisons of one noise level."""
    return [
        {"noise": group[0].noise, "method": method}
        | {name: fmean(comparison.scores[method][name] for comparison in group) for name in scores}
        for method, scores in group[0].scores.items()
    ]


def _make_grid_row(comparison: Comparison) -> list[tuple[str, Array]]:
    cells = {
        "reference": comparison.reference,
        f"measured, noise {comparison.noise}": comparison.measurement,
    }
    for method, scores in comparison.scores.items():
        label = f"{method}\n{scores['psnr']:.2f} dB, LPIPS {scores['lpips']:.3f}"
        cells[label] = comparison.results[method]
    return [
        (label, np.rint(255 * image.clip(0, 1)).astype(np.uint8)) for label, image in cells.items()
    ]


def _write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text + "\n", encoding="utf-8")
