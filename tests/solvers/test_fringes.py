import numpy as np
import pytest
import torch

from unblur.operators.problem import build_problem
from unblur.solvers.fringes import remove_fringes


@pytest.mark.parametrize("channels", [slice(None), 0], ids=["white", "red"])
def test_remove_fringes_leaves_no_box_in_a_wide_fringe(channels):
    distance = torch.from_numpy(np.hypot(*np.ogrid[-40:41, -40:41])).float()
    y = torch.where(distance < 3, 1, 0.3).repeat(1, 3, 1, 1)
    x = (0.3 * (distance / 20).clamp(max=1)).repeat(1, 3, 1, 1)
    x[:, channels, distance < 3] = 5
    problem = build_problem(y, torch.ones(1, 1), 0.01, periodic=True, white_level=1)
    corrected = remove_fringes(problem, x)
    profile = corrected[0, :, 40, 43:]
    assert profile[:, :4].min() > 0.29
    assert profile.diff().abs().max() < 0.03
    assert torch.equal(corrected[..., distance > 30], x[..., distance > 30])
