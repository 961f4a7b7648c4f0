import numpy as np

from unblur.web.brush import rasterize_strokes


def test_rasterize_strokes_paints_and_erases_in_order():
    line = {
        "points": [[0.1, 0.2], [0.9, 0.2]],
        "diameter": 0.05,
        "is_eraser": False,
        "is_box": False,
    }
    dot = {"points": [[0.5, 0.2]], "diameter": 0.1, "is_eraser": True, "is_box": False}
    mask = rasterize_strokes([line, dot], (100, 200))
    assert (mask.shape, mask.dtype) == ((100, 200), bool)
    assert mask[40, [20, 85, 115, 180]].all()
    assert not mask[40, [10, 95, 105, 190]].any()
    assert abs(np.flatnonzero(mask[:, 50]).mean() - 40) <= 0.5
    assert mask[:, 50].sum() == 10
    assert rasterize_strokes([dot, line], (100, 200))[40, 100]


def test_rasterize_strokes_fills_a_box_drawn_in_any_direction():
    box = {"points": [[1.2, 0.1], [0.5, 0.3]], "diameter": 0.1, "is_eraser": False, "is_box": True}
    mask = rasterize_strokes([box], (100, 200))
    assert mask.sum() == mask[20:60, 100:].sum() == 4000
    assert not rasterize_strokes([box | {"points": [[0.5, 0.2]]}], (100, 200)).any()
