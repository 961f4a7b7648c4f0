import pytest
import torch
from scenes import load_photo

from unblur.core.normalization import Normalization


@pytest.mark.parametrize("saturation", [1, 255, 4095, 15_871, 60_000, 65_535])
def test_white_level_is_found_only_where_values_are_clipped(saturation):
    values, normalization = saturation * torch.tensor(load_photo()), Normalization(0, saturation)
    clipped = (1.3 * values).clamp(max=saturation)
    assert normalization.find_white_level(clipped) == pytest.approx(0.98)
    assert normalization.find_white_level(0.8 * values) is None
