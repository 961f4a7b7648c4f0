import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unblur.core.axes import AxisLayout


@pytest.mark.parametrize("shape", [(24, 24, 6), (610, 340, 103), (145, 145, 200), (3, 80, 90, 5)])
def test_layout_refuses_an_ambiguous_shape(shape):
    with pytest.raises(ValueError, match=r"ambiguous.*channel_axis=-1.*channel_axis=None"):
        AxisLayout.from_shape(shape, "auto", None)
    assert AxisLayout.from_shape(shape, -1, None).channel_count == shape[-1]
    assert AxisLayout.from_shape(shape, None, None).shape[-2:] == shape[-2:]


@pytest.mark.parametrize("shape", [(6, 24, 24), (500, 64, 64), (64, 64, 64), (30, 200, 100)])
def test_layout_reads_an_ordinary_stack_as_planes(shape):
    assert AxisLayout.from_shape(shape, "auto", None).shape == (shape[0], 1, *shape[1:])


def test_layout_takes_one_psf_for_each_band_as_naming_the_axis():
    assert AxisLayout.from_shape((24, 24, 6), "auto", None, psf_count=6).shape == (6, 24, 24)


@given(st.lists(st.integers(1, 5), min_size=3, max_size=5), st.integers(-3, 2))
def test_layout_groups_cover_every_channel_but_alpha_once(shape, channel_axis):
    layout, counts = AxisLayout.from_shape(tuple(shape), channel_axis, None), np.zeros(shape)
    canonical = layout.to_canonical(counts)
    for _, index in layout.iterate_groups():
        canonical[index] += 1
    assert (canonical[..., : layout.channel_count, :, :] == 1).all()
    assert not canonical[..., layout.channel_count :, :, :].any()
    np.testing.assert_array_equal(layout.from_canonical(canonical), counts)


@pytest.mark.parametrize(
    ("channel_axis", "depth_axis", "expected"),
    [
        (None, None, (2, 3, 1, 5, 6, 7)),
        (None, 0, (3, 5, 1, 2, 6, 7)),
        (2, 1, (2, 5, 3, 6, 7)),
        (-1, 0, (3, 7, 2, 5, 6)),
    ],
)
def test_volume_layout_round_trips_and_broadcasts_masks(channel_axis, depth_axis, expected):
    image = np.random.default_rng(0).random((2, 3, 5, 6, 7))
    layout = AxisLayout.from_volume_shape(image.shape, channel_axis, None, depth_axis)
    canonical = layout.to_canonical(image)
    assert canonical.shape == layout.shape == expected
    np.testing.assert_array_equal(layout.from_canonical(canonical), image)
    mask = image if channel_axis is None else image.take(0, channel_axis)
    broadcast = layout.mask_to_canonical(mask, image.shape)
    np.testing.assert_array_equal(broadcast[..., -1, :, :, :], canonical[..., 0, :, :, :])
