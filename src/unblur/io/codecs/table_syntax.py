"""Splitting delimited text or an array literal into rows of cells, and parsing their numbers."""

import csv
import re
from dataclasses import dataclass
from fractions import Fraction

COORDINATE_NAMES = (("y", "x"), ("dy", "dx"), ("row", "col"), ("row", "column"), ("i", "j"))
_BRACKET_GROUP = r"[\[{(][^\[\]{}()]*[\]})]"
_NESTED_ROWS = re.compile(
    rf"(?:^|[\[{{(=:])[ \t]*((?:{_BRACKET_GROUP}[\s,;]*){{2,}})", re.MULTILINE
)
_MATLAB_MATRIX = re.compile(r"\[([^\[\]]*\d[ ,]+[-+.\d][^\[\]]*;[^\[\]]*)\]")

Line = tuple[int, str]  # line number, text


@dataclass(frozen=True)
class Row:
    line_number: int
    cells: list[str]


def parse_number(cell: str) -> float | None:
    """A decimal number with a point or a comma, a fraction or a percentage; otherwise None."""
    cell = cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")
    try:
        if cell.endswith("%"):
            return float(cell[:-1]) / 100
        return float(Fraction(cell)) if "/" in cell else float(cell)
    except (ValueError, ZeroDivisionError):
        return None


def find_coordinate_columns(header: list[str] | None) -> tuple[int, int] | None:
    """The indices of the labels that name y and x, with or without a unit."""
    names = [re.split(r"[^a-z0-9]", label.lower())[0] for label in header or []]
    pairs = ((y, x) for y, x in COORDINATE_NAMES if names.count(y) == names.count(x) == 1)
    return next(((names.index(y), names.index(x)) for y, x in pairs), None)


def split_rows(text: str) -> list[Row]:
    """The non-empty rows of ``text``, without comments."""
    text = "\n".join(map(_strip_comment, text.splitlines()))
    text = re.sub(r"\[(?:,(\d+)|(\d+),)\]", r"V\1\2", text)  # R prints [,1] and [1,] as labels
    text = re.sub(r"np\.\w+\d\(([^()\[\]]*)\)", r"\1", text)  # NumPy's scalars
    lines = _split_array_literal(text) or [
        (number, re.sub(r"[\[\]{}]", "", line).rstrip(" "))
        for number, line in enumerate(text.split("\n"), 1)
    ]
    delimiter = _detect_delimiter([line for _, line in lines])
    rows = (Row(number, _split_cells(line, delimiter)) for number, line in lines)
    return [row for row in rows if any(row.cells)]


def _strip_comment(line: str) -> str:
    """A comment that names both coordinates is kept as a header, as ``numpy.savetxt`` writes it."""
    if line.startswith("#"):
        names = re.split(r"[\s,;]+", line.strip("# "))
        if len(names) == 3 and find_coordinate_columns(names):
            return line.lstrip("# ")
    return re.sub(r"(^|\s)(# |//).*", "", line)


def _split_array_literal(text: str) -> list[Line]:
    """The rows of a nested list, a C initializer or a MATLAB matrix, wherever its lines break."""
    matches = [m for m in _NESTED_ROWS.finditer(text) if re.search(r"\d", m[1])]
    row_pattern = r"(?<=[\[{(])[^\[\]{}()]*(?=[\]})])"
    if not matches:
        matches, row_pattern = list(_MATLAB_MATRIX.finditer(text)), r"[^;\n]+"
    if not matches:
        return []
    match = matches[0]
    line_number, position = text.count("\n", 0, match.start(1)) + 1, 0
    remainder = text[: match.start(1)] + "\n" + text[match.end(1) :]
    if len(matches) > 1 or re.search(r"^[\s\[{(]*[-+.]*\d[-+.,;\deE\s\]})]*$", remainder, re.M):
        raise ValueError(
            f"line {line_number}: expected one 2-D array, but other numbers surround it"
        )
    lines = []
    for row in re.finditer(row_pattern, match[1]):
        line_number += match[1].count("\n", position, row.start())
        position = row.start()
        values = re.sub(r"(?<=[\d.])[fF]\b", "", row[0])  # C's float suffix
        lines.append((line_number, " ".join(values.split())))
    return lines


def _detect_delimiter(lines: list[str]) -> str | None:
    """From the last two lines with numbers, preferably at their end; None means whitespace."""
    numeric_lines = [line for line in lines if re.search(r"\d\W*$", line)]
    numeric_lines = numeric_lines or [line for line in lines if re.search(r"\d", line)]
    sample = "\n".join(line.strip().rstrip(";") for line in numeric_lines[-2:])
    has_decimal_commas = re.search(r"\d,\d+ +[-\d]|\d +\d+,\d", sample)
    return next((d for d in (";\t|" if has_decimal_commas else ";\t|,") if d in sample), None)


def _split_cells(line: str, delimiter: str | None) -> list[str]:
    if delimiter is None:
        line, delimiter = " ".join(line.replace(";", " ").split()), " "
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells]
