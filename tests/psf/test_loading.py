import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import SHAKE_PSF, apply_blur, load_photo

import unblur
from unblur.psf.geometry import trim_psf
from unblur.psf.loading import load_psf
from unblur.psf.specs import FAMILIES


@given(st.sampled_from(list(FAMILIES)), st.floats(0.05, 14))
def test_spec_is_centred_with_unit_sum(family, size):
    psf = load_psf(f"{family}:{size}")
    assert psf.sum() == pytest.approx(1)
    np.testing.assert_allclose(psf, psf[::-1, ::-1], atol=1e-9)


def test_spec_has_stated_size():
    np.testing.assert_allclose(trim_psf(load_psf("motion:5,0")), np.full((1, 5), 0.2))
    diagonal = load_psf("Motion: 9, 45")
    assert diagonal[1, -2] > 0 == diagonal[1, 1]
    assert 1 / load_psf("disk:6").max() == pytest.approx(36 * np.pi, rel=0.01)
    airy = load_psf("airy:6")
    assert airy[len(airy) // 2, len(airy) // 2 :][:9].argmin() == 6


@pytest.mark.parametrize(
    "spec", ["motion", "disk:0", "disk:1,5", "gaussian:nan", "gaussian:1e9", "blob:3"]
)
def test_spec_error_quotes_value(spec):
    with pytest.raises(ValueError, match=f"PSF.*{spec}"):
        load_psf(spec)


@pytest.mark.parametrize(
    ("psf", "cause"),
    [
        (np.zeros((5, 5)), "all zeros"),
        (np.full((5, 5), np.nan), "25 NaN"),
        (np.ones((5, 50)), "wider than"),
        (np.ones((7, 9, 9)), "3-D"),
        (1 - np.pad(SHAKE_PSF / SHAKE_PSF.max(), 4), "invert"),
        (np.array([[1.0, -2, 1]]), "sums to 0"),
    ],
)
def test_psf_file_error_names_path_and_cause(tmp_path, psf, cause):
    np.save(tmp_path / "invalid.npy", psf)
    with pytest.raises(ValueError, match=rf"invalid\.npy.*{cause}"):
        unblur.restore(load_photo(40), tmp_path / "invalid.npy")


def test_psf_zero_padding_may_exceed_image():
    y, _ = apply_blur(load_photo(48))
    np.testing.assert_allclose(
        unblur.restore(y, np.pad(SHAKE_PSF, 60)).image,
        unblur.restore(y, SHAKE_PSF).image,
        atol=5e-3,
    )
