"""Separating a table's values from its titles, headers, index column and coordinates."""

import re
from dataclasses import dataclass

import numpy as np

from unblur.core.arrays import Array
from unblur.io.codecs.table_syntax import Row, find_coordinate_columns, parse_number

COLUMN_NAME = re.compile(r"[A-Za-z]\d*")  # as R, ImageJ and spreadsheets generate them
INDEX_HEADER = re.compile(r"|#|index|idx|id|rows?|y|unnamed: 0|\.\.\.1", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """Rows of equal length, with a label for each column if the file has a header."""

    rows: list[Row]
    header: list[str] | None

    def get_column(self, index: int) -> list[str]:
        return [row.cells[index] for row in self.rows]

    def select_columns(self, columns: slice) -> "Table":
        rows = [Row(row.line_number, row.cells[columns]) for row in self.rows]
        return Table(rows, self.header and self.header[columns])


def extract_table(rows: list[Row]) -> Table:
    """Drop titles above the numbers, notes below them, and label or index columns beside them."""
    first = next((n for n, row in enumerate(rows) if not _is_text_row(row.cells)), None)
    if first is None:
        raise ValueError("the file contains no numbers")
    last = max(n for n, row in enumerate(rows) if _has_number(row.cells))
    width = max(len(row.cells) for row in rows[first : last + 1])
    body = [Row(row.line_number, _pad_cells(row.cells, width)) for row in rows[first : last + 1]]
    table = Table(body, _align_header(rows[first - 1].cells, body) if first else None)
    table = _extract_numeric_header(_drop_text_columns(table))
    return _drop_text_columns(_drop_index_column(table))


def arrange_coordinates(values: Array, header: list[str] | None) -> Array:
    """The image that N×3 x/y/value rows describe. Any other table is returned unchanged."""
    if coordinate_columns := find_coordinate_columns(header):
        if values.shape[1] != 3:
            raise ValueError(f"expected the 3 columns x, y and value, got {values.shape[1]}")
        y_index, x_index = coordinate_columns
        image = _fill_grid(*values.T[[y_index, x_index, 3 - y_index - x_index]])
        if image is None:
            raise ValueError(f"the {len(values)} x/y/value rows do not fill a regular grid")
        return image
    if values.shape[1] != 3 or len(values) <= 3:
        return values
    is_integer = (values == values.round()).all(0)
    if is_integer.tolist() == [True, True, False] or _fill_grid(*values.T) is not None:
        raise ValueError(
            "the first two columns appear to be coordinates; add the header 'x y value' or "
            "'y x value' to give their order"
        )
    return values


def _fill_grid(y: Array, x: Array, values: Array) -> Array | None:
    """None unless the points cover a regular grid once. Signed coordinates are centred on 0."""
    (rows, row_indices), (columns, column_indices) = (
        np.unique(coordinates, return_inverse=True) for coordinates in (y, x)
    )
    point_count = len(np.unique(row_indices * len(columns) + column_indices))
    is_complete = point_count == len(values) == len(rows) * len(columns)
    if not (is_complete and _is_evenly_spaced(rows) and _is_evenly_spaced(columns)):
        return None
    image = np.zeros((len(rows), len(columns)))
    image[row_indices, column_indices] = values
    padding = []
    for axis in (rows, columns):
        excess = int((axis < 0).sum() - (axis > 0).sum()) if axis[0] < 0 and 0 in axis else 0
        padding.append((max(0, -excess), max(0, excess - 1)))
    return np.pad(image, padding)


def _align_header(cells: list[str], body: list[Row]) -> list[str] | None:
    """A label for each column, or None if ``cells`` are a title."""
    width, index = len(body[0].cells), [row.cells[0] for row in body]
    if len(cells) >= width or not any(row.cells[-1] for row in body):
        return _pad_cells(cells, width)
    # R and pandas omit the index column's label.
    has_column_names = all(COLUMN_NAME.fullmatch(cell) for cell in cells)
    is_header = has_column_names or len(cells) == len(body) or find_coordinate_columns(cells)
    has_index = _is_count(index) or not _has_number(index)
    return ["", *cells] if len(cells) == width - 1 and is_header and has_index else None


def _drop_text_columns(table: Table) -> Table:
    """Those before the first and after the last column of values, which may all be missing."""
    labels = table.header or [""] * len(table.rows[0].cells)
    columns = [
        n
        for n, label in enumerate(labels)
        if _has_number(table.get_column(n))
        or (COLUMN_NAME.fullmatch(label) and not any(table.get_column(n)))
    ]
    return table.select_columns(slice(columns[0], columns[-1] + 1))


def _extract_numeric_header(table: Table) -> Table:
    """Recognise a first row of column numbers or coordinates."""
    first, *body = table.rows
    if not body:
        return table
    cells, index = first.cells, [row.cells[0] for row in body]
    has_labels = _is_count(cells[1:]) or (len(cells) > 3 and _is_sequence(cells[1:]))
    if INDEX_HEADER.fullmatch(cells[0]) and has_labels and _is_sequence(index):
        return Table(body, cells)
    if cells[-1] == "" and _is_count(cells[:-1]) and _is_count(index):  # whitespace-delimited
        return Table(body, ["", *cells[:-1]])
    if table.header is None and len(cells) > 2 and _is_count(cells):
        has_only_integers = all(cell.isdecimal() for row in body for cell in row.cells)
        is_square = len(cells) == len(table.rows)
        is_plain = is_square and has_only_integers and not _is_count(table.get_column(0))
        if len(cells) == len(body) or (cells[0] == "0" and not is_plain):
            raise ValueError(
                f"line {first.line_number} may be a header of column numbers; remove it, or "
                "write its values with a decimal point"
            )
    return table


def _drop_index_column(table: Table) -> Table:
    column, header, width = table.get_column(0), table.header, len(table.rows[0].cells)
    has_values = any(_has_number(row.cells[1:]) for row in table.rows)
    if not has_values or (width == 3 and find_coordinate_columns(header)):
        return table
    if header and all(header[1:]) and INDEX_HEADER.fullmatch(header[0]) and _is_sequence(column):
        return table.select_columns(slice(1, None))
    if header and all(header[:-1]) and not header[-1] and _is_count(table.get_column(-1)):
        raise ValueError("the last column has no label and may be row numbers; remove it")
    if _is_count(column) and len(column) > (1 if header else 2) and width != len(column):
        raise ValueError(
            f"the first column ({column[0]} to {column[-1]}) may be row numbers; remove it, or "
            "write its values with a decimal point"
        )
    return table


def _pad_cells(cells: list[str], width: int) -> list[str]:
    return (cells + [""] * width)[:width]


def _has_number(cells: list[str]) -> bool:
    return any(parse_number(cell) is not None for cell in cells)


def _is_text_row(cells: list[str]) -> bool:
    text_count = sum(parse_number(cell) is None for cell in cells if cell)
    return not _has_number(cells) or 2 * text_count > len(cells)


def _is_count(cells: list[str]) -> bool:
    """Whether ``cells`` are consecutive integers from 0 or from 1."""
    return any(cells == [str(start + n) for n in range(len(cells))] for start in (0, 1))


def _is_sequence(cells: list[str]) -> bool:
    values = np.array([parse_number(cell) for cell in cells], float)
    return _is_count(cells) or (len(cells) > 1 and _is_evenly_spaced(values))


def _is_evenly_spaced(values: Array) -> bool:
    steps = np.diff(values)
    return bool((np.abs(steps - steps[:1]) < 0.02 * np.abs(steps[:1])).all())
