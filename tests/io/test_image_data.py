from pathlib import Path

import numpy as np
import pytest

from unblur.core.axes import AxisLayout
from unblur.core.options import PixelSize, RestoreOptions
from unblur.io.derived import crop_image, make_uncertainty_image
from unblur.io.display import to_display_rgb
from unblur.io.image_data import ImageData, make_plane_image
from unblur.io.masks import load_mask
from unblur.io.registry import read_images


def test_apply_to_options_fills_file_metadata():
    size = PixelSize(1e-7, 1e-7, "m")
    image = ImageData(np.zeros((2, 3, 8, 8)), "ZCYX", "grey", nodata=-1, pixel_size=size)
    expected = RestoreOptions(
        channel_axis=1, colour=False, nodata=-1, pixel_size=size, depth_axis=0
    )
    assert image.apply_to_options(RestoreOptions()) == expected


def test_apply_to_options_prefers_user_values():
    image = make_plane_image(np.zeros((8, 8, 4)), colour="cmyk", nodata=-1)
    assert image.apply_to_options(RestoreOptions()).gamma == 1
    options = image.apply_to_options(RestoreOptions(channel_axis=None, nodata=0, gamma=2))
    assert (options.channel_axis, options.nodata, options.gamma) == (None, 0, 2)


def test_apply_to_options_leaves_npy_axes_ambiguous():
    np.save("a.npy", np.zeros((32, 40, 6)))
    (image,) = read_images(Path("a.npy"))
    options = image.apply_to_options(RestoreOptions())
    with pytest.raises(ValueError, match="ambiguous"):
        AxisLayout.from_shape(image.pixels.shape, options.channel_axis, options.colour)
    assert crop_image(image.assign_channel_axis(-1), (1, 2, 9, 8)).pixels.shape == (8, 9, 6)


def test_crop_image_accumulates_margins(rgb):
    image = crop_image(crop_image(make_plane_image(rgb), (4, 2, 20, 20)), (1, 3, 10, 10))
    assert image.margins == (5, 5, 17, 9)
    np.testing.assert_array_equal(image.pixels, rgb[5:15, 5:15])


@pytest.mark.parametrize("crop", [(-1, 0, 4, 4), (0, 0, 33, 4), (0, 21, 4, 4), (0, 0, 0, 4)])
def test_crop_image_refuses_rectangle_outside_image(rgb, crop):
    with pytest.raises(ValueError, match="not within the 32×24 image"):
        crop_image(make_plane_image(rgb), crop)


def test_make_uncertainty_image_scales_only_for_integer_formats():
    image = make_plane_image(np.zeros((8, 8, 4), np.uint8))
    uncertainty = np.full((8, 8, 4), 0.5, np.float32)
    exact, scaled = (
        make_uncertainty_image(Path(n), image, uncertainty) for n in ("a.tif", "a.png")
    )
    np.testing.assert_array_equal(exact.pixels, uncertainty[..., :3], strict=True)
    np.testing.assert_array_equal(scaled.pixels, np.full((8, 8), 255, np.uint8), strict=True)


def test_to_display_rgb_excludes_nodata_from_range():
    image = make_plane_image(np.array([[-9999, 0, 100, 100]], np.float32), nodata=-9999)
    assert to_display_rgb(image)[0, :, 0].tolist() == [0, 0, 255, 255]


def test_load_mask_distinguishes_labels_from_grey_levels():
    assert load_mask(np.array([[0, 1, 5]])).tolist() == [[False, True, True]]
    assert load_mask(np.array([[0, 20, 255]])).tolist() == [[False, False, True]]
