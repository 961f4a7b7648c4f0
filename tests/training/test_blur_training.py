from itertools import islice

import numpy as np
import pytest
import torch
from skimage import data

from unblur.estimation.blind.blur_map import to_principal_axes
from unblur.estimation.blind.networks import build_networks
from unblur.psf.parametric import make_motion_psf
from unblur.training import blur
from unblur.training.blur_examples import CANVAS_SIZE, compute_expected_gain, describe_moments
from unblur.training.crops import CropSampler


def test_moments_invert_to_principal_axes():
    _, major, angle = to_principal_axes(torch.tensor(describe_moments(make_motion_psf(21, 30))))
    assert (major, np.degrees(angle.item())) == pytest.approx((21 / 12**0.5, 30), rel=0.04)


def test_expected_gain_is_positive_only_for_the_true_psf():
    psf, other = (torch.tensor(make_motion_psf(13, angle)).float() for angle in (0, 60))
    assert compute_expected_gain(psf, psf) > 4 > 0 > compute_expected_gain(psf, other)


def test_train_networks_updates_both_networks(monkeypatch):
    monkeypatch.setattr(blur, "BATCH_SIZE", 2)
    sampler = CropSampler([data.coffee() / 255], [], CANVAS_SIZE, torch.device("cpu"))
    networks = build_networks()
    before = [network.decoder[1].weight.clone() for network in networks.values()]
    losses = list(islice(blur.train_networks(networks, sampler, 1000), 7))
    assert np.isfinite([list(terms.values()) for terms in losses]).all()
    for network, weight in zip(networks.values(), before, strict=True):
        assert not torch.equal(network.decoder[1].weight, weight)
