import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scenes import apply_blur, load_photo

from unblur.core.resampling import enlarge_image, reduce_image, reduce_noise_levels, reduce_psf
from unblur.simulation.samples import make_camera_shake_psf


@given(st.sampled_from([96, 72, 48]), st.sampled_from([96, 72, 48]), st.integers(0, 99))
def test_reduced_psf_blurs_the_reduced_scene_into_the_reduced_measurement(height, width, seed):
    psf = make_camera_shake_psf(17, seed)
    scene = load_photo(144 + max(psf.shape), grey=True)[: 143 + len(psf), : 143 + psf.shape[1]]
    y, scene = (
        reduce_image(torch.tensor(image)[None, None], (height, width), 1.0)[0, 0].numpy()
        for image in apply_blur(scene, psf, noise=0)
    )
    reduced = reduce_psf(torch.tensor(psf).float(), (144 / height, 144 / width)).numpy()
    predicted = apply_blur(scene, reduced, noise=0)[0]
    top, left = np.array(reduced.shape) // 2
    assert np.std(predicted - y[top:-top, left:-left]) < 0.003


def test_reduction_keeps_the_mean_in_linear_light():
    y = torch.rand(1, 3, 60, 50, generator=torch.Generator().manual_seed(0)) * 0.5 + 0.4
    assert torch.isclose((reduce_image(y, (30, 25), 2.2) ** 2.2).mean(), (y**2.2).mean())


def test_reduction_lowers_white_noise_equally_in_all_bands():
    levels = reduce_noise_levels(torch.full((1, 5), 0.02), 2)
    assert torch.allclose(levels, levels[0, 0])
    assert 0.01 <= levels[0, 0] < 0.02


@given(st.floats(0.02, 0.35))
def test_enlargement_keeps_the_amplitude_of_a_cosine(frequency):
    coarse, fine = (
        (2 * torch.pi * frequency * (torch.arange(64 * factor) + 0.5) / factor).cos()
        for factor in (1, 2)
    )
    enlarged = enlarge_image(coarse.repeat(1, 1, 4, 1), (8, 128))[0, 0, 4, 8:-8]
    assert 0.97 < enlarged @ fine[8:-8] / fine[8:-8].square().sum() < 1.15
