from contextlib import closing

import pytest
import torch
from torch import nn

from unblur.training.optimizer import Soap


@pytest.fixture
def layer():
    layer = nn.Linear(16, 8, bias=False)
    nn.init.zeros_(layer.weight)
    return layer


def test_soap_beats_adam_on_an_ill_conditioned_fit(layer):
    generator = torch.Generator().manual_seed(0)
    rotation = torch.linalg.qr(torch.randn(16, 16, generator=generator)).Q
    mixing = torch.logspace(0, -2.5, 16)[:, None] * rotation
    expected = 0.2 * torch.randn(8, 16, generator=generator)
    adam_weight = torch.zeros(8, 16, requires_grad=True)
    adam = torch.optim.Adam([adam_weight], 0.02)
    with closing(Soap(layer, torch.float32, 0.9, 0.0)) as soap:
        for step in range(300):
            x = torch.randn(32, 16, generator=generator) @ mixing
            soap.rate.fill_(0.02 * (1 - step / 300) * (step > 4))
            soap.compute_gradient((x @ (layer.weight - expected).T).square().mean())
            soap.apply_step()
            if step % 20 in (2, 4):
                soap.refresh_bases(blocking=True)
            adam.zero_grad()
            (x @ (adam_weight - expected).T).square().mean().backward()
            adam.step()
    assert (layer.weight - expected).norm() < 0.8 * (adam_weight - expected).norm()


def test_soap_ignores_a_non_finite_gradient(layer):
    with closing(Soap(layer, torch.float32, 0.9, 0.0)) as soap:
        soap.rate.fill_(0.01)
        soap.compute_gradient(layer.weight.sum() * torch.nan)
        soap.apply_step()
        assert not layer.weight.any()
        soap.compute_gradient(layer.weight.sum())
        soap.apply_step()
    assert (layer.weight < 0).all()


def test_soap_accumulates_updates_below_the_precision_of_bfloat16():
    layer = nn.Conv2d(3, 1, 3, bias=False).to(memory_format=torch.channels_last)
    nn.init.ones_(layer.weight)
    with closing(Soap(layer, torch.bfloat16, 0.0, 0.0)) as soap:
        soap.rate.fill_(2e-4)
        for _ in range(25):
            soap.compute_gradient(layer.weight.sum())
            soap.apply_step()
    assert layer.weight.dtype == torch.bfloat16
    assert (layer.weight < 1).all()
