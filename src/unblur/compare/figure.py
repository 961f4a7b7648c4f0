"""A grid of labelled images."""

from PIL import Image, ImageDraw, ImageFont

from unblur.core.arrays import Array

# In pixels.
CELL_SPACING = 6
MIN_CELL_WIDTH = 150
FONT_SIZE = 15
LINE_HEIGHT = 20


def draw_labelled_grid(rows: list[list[tuple[str, Array]]]) -> Image.Image:
    """Draw rows of ``(label, pixels)`` cells. Pixels are uint8, and equal in size within a row."""
    line_count = max(label.count("\n") + 1 for row in rows for label, _ in row)
    label_height = LINE_HEIGHT * line_count + CELL_SPACING
    shapes = [row[0][1].shape for row in rows]
    column_width = max(MIN_CELL_WIDTH, *(shape[1] for shape in shapes)) + CELL_SPACING
    row_heights = [label_height + shape[0] + CELL_SPACING for shape in shapes]
    grid_width = CELL_SPACING + column_width * max(map(len, rows))
    grid = Image.new("RGB", (grid_width, sum(row_heights)), "white")
    canvas, font, top = ImageDraw.Draw(grid), ImageFont.load_default(FONT_SIZE), 0
    for row, row_height in zip(rows, row_heights, strict=True):
        for column_index, (label, pixels) in enumerate(row):
            left = CELL_SPACING + column_index * column_width
            canvas.text((left, top + 4), label, "black", font)
            grid.paste(Image.fromarray(pixels), (left, top + label_height))
        top += row_height
    return grid
