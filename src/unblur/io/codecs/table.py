"""PSFs and masks as text: delimited tables, array literals and x/y/value rows."""

import re
from pathlib import Path

import numpy as np
from charset_normalizer import from_path

from unblur.io.codecs.table_layout import arrange_coordinates, extract_table
from unblur.io.codecs.table_syntax import Row, parse_number, split_rows
from unblur.io.image_data import ImageData, make_plane_image

MAX_FILE_SIZE = 30_000_000  # bytes


def read(path: Path, format: str) -> list[ImageData]:
    """One float64 image. Raises ``ValueError`` with the cause if the text is ambiguous."""
    if (size := path.stat().st_size) > MAX_FILE_SIZE:
        raise ValueError(
            f"the file has {size} bytes, but text is limited to {MAX_FILE_SIZE // 10**6} MB; "
            "save it as TIFF or .npy"
        )
    text = from_path(path).best()
    if text is None:
        raise ValueError("the file is not text in a known encoding")
    table = extract_table(split_rows(str(text).lstrip("\ufeff")))
    _check_thousands_separators([cell for row in table.rows for cell in row.cells])
    values = np.array([_parse_row(row) for row in table.rows], np.float64)
    return [make_plane_image(arrange_coordinates(values, table.header))]


def write(path: Path, images: list[ImageData], format: str) -> None:
    """Every value has a decimal point or an exponent, so that none is read as an index."""
    delimiter = "," if path.suffix.lower() == ".csv" else "\t"
    np.savetxt(path, images[0].pixels.astype(np.float64), "%s", delimiter)


def _parse_row(row: Row) -> list[float]:
    values = []
    for cell in row.cells:
        if (value := parse_number(cell)) is None:
            cause = f"{cell!r} is not a number" if cell else "a value is missing; write 0 for zero"
            raise ValueError(f"line {row.line_number}: {cause}")
        values.append(value)
    return values


def _check_thousands_separators(cells: list[str]) -> None:
    grouped = [cell for cell in cells if re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell)]
    if grouped and len(grouped) == sum("," in cell for cell in cells) < len(cells):
        raise ValueError(f"the comma in {grouped[0]!r} may mark decimals or thousands; remove it")
