import io

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data

from unblur.training import synthetic
from unblur.training.batches import Kind, Simulator
from unblur.training.camera import apply_jpeg
from unblur.training.crops import CropSampler
from unblur.training.degradations import compute_model_error, count_photons, measure_noise_levels
from unblur.training.psfs import generate_psf_bank
from unblur.training.randomness import BatchRandom

CPU = torch.device("cpu")
PHOTO = data.astronaut()[40:240, 150:350]


def create_random(count, seed=0):
    return BatchRandom(torch.Generator().manual_seed(seed), count)


@pytest.fixture(scope="module")
def simulator():
    sampler = CropSampler([PHOTO / 255], synthetic.generate_images(3), 96, CPU)
    return Simulator(sampler, generate_psf_bank(16), 96)


@pytest.fixture(scope="module")
def masked_batch(simulator):
    return simulator.simulate_batch(create_random(48), True, (1 / len(Kind),) * len(Kind))


def test_simulate_batch_depends_only_on_its_generator(simulator):
    torch_state, numpy_state = torch.get_rng_state(), np.random.get_state()[1:3]
    first, repeated, other = (
        simulator.simulate_batch(create_random(4, seed), True).measurement for seed in (0, 0, 1)
    )
    assert torch.equal(first, repeated)
    assert not torch.equal(first, other)
    assert torch.equal(torch.get_rng_state(), torch_state)
    np.testing.assert_equal(np.random.get_state()[1:3], numpy_state)


def test_simulate_batch_leaves_only_the_stated_noise_in_plain_problems(simulator):
    batch = simulator.simulate_batch(create_random(16), False, (1.0, 0, 0, 0, 0, 0))
    is_camera = batch.kind == Kind.CAMERA
    error = compute_model_error(batch.measurement, batch.target, batch.psf, batch.gamma, is_camera)
    np.testing.assert_allclose(error.std((1, 2, 3)), batch.true_noise_levels[:, 0], rtol=0.05)


def test_simulate_batch_draws_every_kind_with_consistent_masks(masked_batch):
    batch, kind = masked_batch, masked_batch.kind.flatten()
    assert set(kind.tolist()) == set(Kind)
    assert all(tensor.isfinite().all() for tensor in batch.get_tensors().values())
    holes = batch.unobserved_mask - batch.margin_mask
    assert holes.min() == 0
    assert holes[kind == Kind.HOLES].mean() > 0.02
    assert batch.target[kind == Kind.NIGHT].max() > 2
    assert batch.clipped_mask[kind == Kind.NIGHT].any()
    assert not batch.clipped_mask[kind == Kind.PLAIN].any()
    assert not (batch.clipped_mask * batch.unobserved_mask).any()


def test_simulate_batch_gives_grey_images_equal_channels(masked_batch):
    chrominance = masked_batch.measurement.diff(dim=1).abs().mean((1, 2, 3))
    assert chrominance[masked_batch.is_grey.flatten() > 0].max() < 1e-4


def test_crop_sampler_mirrors_small_grey_images():
    sampler = CropSampler([np.full((20, 50, 1), 0.5)], [], 64, CPU)
    crops = sampler.draw_crops(create_random(3), 64)
    assert crops.shape == (3, 3, 64, 64)
    assert crops.std((2, 3)).max() < 1e-3


@pytest.mark.parametrize("quality", [60, 90])
def test_apply_jpeg_matches_libjpeg(quality):
    pixels, file = PHOTO[:96, :96], io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=quality, subsampling=0)
    x, expected = (
        torch.tensor(np.asarray(image)).permute(2, 0, 1)[None] / 255
        for image in (pixels, Image.open(file))
    )
    actual = apply_jpeg(x, torch.full((1, 1, 1, 1), quality), torch.tensor(False))
    assert (actual - expected).std() < 0.6 * (x - expected).std()


def test_count_photons_gives_variance_proportional_to_intensity():
    linear = torch.tensor([0.05, 0.8]).view(1, 1, 2, 1).expand(1, 1, 2, 8000)
    dark_std, bright_std = count_photons(linear, create_random(1))[0, 0].std(1)
    assert float(bright_std / dark_std) == pytest.approx(4, rel=0.1)


@pytest.mark.parametrize("channel_count", [1, 3])
def test_measure_noise_levels_reads_white_noise_equally_in_all_bands(channel_count):
    noise = 0.05 * create_random(1).draw_normal((channel_count, 256, 256)).expand(1, 3, -1, -1)
    levels = measure_noise_levels(noise, torch.tensor([channel_count == 1]))
    np.testing.assert_allclose(levels, 0.05, rtol=0.06)


@pytest.mark.parametrize(
    "render_text", [synthetic.render_scanned_text, synthetic.render_screen_text]
)
def test_render_text_falls_back_to_the_default_font(render_text, monkeypatch):
    monkeypatch.setattr(synthetic, "find_fonts", list)
    assert render_text(np.random.default_rng(0)).std((0, 1)).min() > 0.05
