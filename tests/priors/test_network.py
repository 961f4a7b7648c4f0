import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage import data

from unblur.priors.checkpoint import BUNDLED_PATH, load_network
from unblur.priors.diffusion import ReverseDiffusion, draw

IMAGE = torch.tensor(data.astronaut()[40:136, 150:246]).permute(2, 0, 1)[None] / 255

pytestmark = pytest.mark.usefixtures("_disable_autograd")


@pytest.fixture
def _disable_autograd():
    with torch.no_grad():
        yield


def add_noise(x, sigma):
    return x + sigma * torch.randn(x.shape, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def network():
    return load_network(BUNDLED_PATH, torch.device("cpu"))


@pytest.fixture(scope="module")
def float32_network():
    network = load_network(BUNDLED_PATH, torch.device("cpu"))
    network.compute_dtype = torch.float32
    return network


@given(st.floats(0.01, 20), st.booleans())
def test_network_denoises_at_every_level(network, sigma, is_grey):
    image = IMAGE.mean(1, keepdim=True) if is_grey else IMAGE
    assert (network(add_noise(image, sigma), sigma) - image).std() < min(0.95 * sigma, 0.3)


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (2, 3, 5, 40), (1, 1, 33, 17)])
def test_network_accepts_any_size(network, shape):
    x = torch.full(shape, 0.5)
    torch.testing.assert_close(network(x, 0.02), x, atol=0.02, rtol=0)


def test_network_agrees_across_dtypes_and_batch_sizes(network, float32_network):
    x = add_noise(IMAGE, 0.05)
    batched = float32_network(torch.cat([x, x]), torch.tensor([0.05, 0.3]))[:1]
    assert (float32_network(x, 0.05) - batched).std() < 1.5e-3  # one image runs in 8 bits
    assert (network(x, 0.05) - batched).std() < 2e-3


def test_network_treats_one_channel_as_three_flagged_grey(float32_network):
    x = add_noise(IMAGE[:, :1], 0.05)
    expected = float32_network(x.expand(-1, 3, -1, -1), 0.05, torch.ones(1, 1, 1, 1))
    torch.testing.assert_close(float32_network(x, 0.05).expand_as(expected), expected)


def test_network_gives_the_same_output_with_autograd(network):
    """The CPU blocks run only without it."""
    x = add_noise(IMAGE.repeat(1, 1, 3, 3), 0.05)
    with torch.enable_grad():
        expected = network(x, 0.05)
    assert (network(x, 0.05) - expected).std() < 1.5e-3


def test_draw_samples_smooth_images_from_pure_noise(network):
    x = draw(network, (4, 3, 64, 64))
    assert -0.3 < x.min() < x.max() < 1.3
    assert 2 * x.diff().std() < x.std() > 0.03


@pytest.mark.parametrize("generator", [None, torch.Generator().manual_seed(1)])
def test_reverse_diffusion_samples_a_known_gaussian(generator):
    def denoise_gaussian(x, sigma):
        return x * 0.2**2 / (0.2**2 + sigma**2)

    x = add_noise(torch.zeros(1, 1, 200, 200), (0.2**2 + 1) ** 0.5)
    sample = ReverseDiffusion(denoise_gaussian, 200, generator)(x, 1.0)
    assert float(sample.std()) == pytest.approx(0.2, rel=0.04)
