from unittest.mock import patch

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from unblur.priors import cpu_blocks


def draw_operands(count, channel_count, height, width):
    generator = torch.Generator().manual_seed(0)
    shapes = [(count, channel_count, height, width), (96, channel_count, 3, 3), (96,)]
    return [torch.randn(s, generator=generator) for s in (*shapes, (channel_count, 96, 1, 1))]


def apply_reference_block(x, expand, bias, project):
    return x + F.conv2d(F.conv2d(x, expand, bias, padding=1).relu(), project)


@pytest.mark.parametrize(
    ("capability", "dtype", "tolerance"),
    [("DEFAULT", torch.float32, 1e-5), ("AVX2", torch.bfloat16, 0.03), (None, torch.float32, 0.03)],
)
@given(
    st.tuples(st.integers(1, 2), st.integers(1, 9), st.integers(2, 150), st.integers(2, 150)),
    st.sampled_from([1e3, 1e5, 1e7]),
)
def test_cpu_block_equals_convolution_at_any_size(capability, dtype, tolerance, shape, strip_bytes):
    x, *weights = draw_operands(*shape)
    expected = apply_reference_block(x, *weights)
    capability = capability or torch.backends.cpu.get_cpu_capability()
    with (
        patch.object(cpu_blocks, "MAX_STRIP_BYTES", strip_bytes),
        patch.object(torch.backends.cpu, "get_cpu_capability", lambda: capability),
    ):
        actual = cpu_blocks.apply_cpu_block(x.to(dtype), *weights)
    assert actual.dtype == dtype
    assert (actual - expected).norm() < tolerance * expected.norm()


def test_channels_of_very_different_ranges_keep_their_precision():
    x, expand, bias, project = draw_operands(1, 8, 40, 40)
    ranges = torch.logspace(-3, 3, 8).view(-1, 1, 1)
    x, expand = (x + 2) * ranges, expand / ranges
    x[:, 3] = 0
    expected = apply_reference_block(x, expand, bias, project) - x
    actual = cpu_blocks.apply_cpu_block(x.clone(), expand, bias, project) - x
    assert (actual - expected).norm() < 0.03 * expected.norm()
