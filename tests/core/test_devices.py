from contextlib import contextmanager

import dask.array as da
import numpy as np
import pytest
import torch
from scenes import SHAKE_PSF, apply_blur, load_photo

import unblur
from unblur.core.devices import get_compute_dtype


@contextmanager
def use_float64_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "make_context",
    [use_float64_default, lambda: torch.autocast("cpu"), lambda: torch.device("meta")],
    ids=["float64", "autocast", "default device"],
)
@pytest.mark.parametrize(("convert", "psf"), [(np.asarray, None), (da.from_array, SHAKE_PSF)])
def test_restore_is_independent_of_the_callers_torch_state(make_context, convert, psf):
    y = apply_blur(load_photo(60, grey=True))[0]
    with make_context():
        actual = np.asarray(unblur.restore(convert(y), psf).image)
    np.testing.assert_allclose(actual, unblur.restore(y, psf).image, atol=1e-4)


def test_compute_dtype_follows_the_named_cuda_device(monkeypatch):
    capabilities = [(7, 5), (9, 0)]
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda d: capabilities[d.index])
    dtypes = [get_compute_dtype(torch.device("cuda", index)) for index in range(2)]
    assert dtypes == [torch.float32, torch.bfloat16]
