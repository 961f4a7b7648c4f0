import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from unblur.core.filters import compute_local_mean


@given(st.lists(st.integers(1, 9), min_size=2, max_size=3), st.sampled_from([1, 3, 5, 13]))
def test_compute_local_mean_averages_the_pixels_inside_the_image(shape, size):
    x = torch.rand(2, 3, *shape, generator=torch.Generator().manual_seed(0))
    pool = F.avg_pool2d if len(shape) == 2 else F.avg_pool3d
    total, count = (
        pool(F.pad(t, [size // 2] * 2 * len(shape)), size, 1) for t in (x, torch.ones_like(x))
    )
    torch.testing.assert_close(compute_local_mean(x, size), total / count)
