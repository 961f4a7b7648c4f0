import pytest
import torch

from unblur.priors.loading import load_prior


@pytest.fixture(autouse=True)
def disable_autograd():
    with torch.no_grad():
        yield


@pytest.fixture
def cpu():
    return torch.device("cpu")


@pytest.fixture
def denoiser(cpu):
    return load_prior(None, "auto", cpu)
