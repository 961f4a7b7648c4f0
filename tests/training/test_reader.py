import torch
from PIL import Image
from safetensors.torch import load_file
from scenes import load_photo, to_uint8

from unblur.estimation import noise
from unblur.training import reader


def test_reader_writes_weights_that_the_estimator_can_load(tmp_path, monkeypatch):
    for name in ("training", "validation"):
        (tmp_path / name).mkdir()
        Image.fromarray(to_uint8(load_photo(300))).save(tmp_path / name / "a.png")
    sizes = {"PSF": 16, "SYNTHETIC_IMAGE": 0, "NOISE_EXAMPLE": 14, "GAMMA_BATCH": 2}
    for name, count in (sizes | {"NOISE_STEP": 20, "GAMMA_STEP": 20}).items():
        monkeypatch.setattr(reader, f"{name}_COUNT", count)
    monkeypatch.setattr(reader, "WEIGHTS_PATH", tmp_path / "networks.safetensors")
    with torch.random.fork_rng(devices=[]):
        reader.main(tmp_path / "training", tmp_path / "validation")
    actual, expected = load_file(reader.WEIGHTS_PATH), load_file(noise.WEIGHTS_PATH)
    assert {n: t.shape for n, t in actual.items()} == {n: t.shape for n, t in expected.items()}
    assert all(tensor.isfinite().all() for tensor in actual.values())


def test_fit_noise_network_learns_from_unstandardized_features():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        features = 5 + 3 * torch.randn(2000, noise.FEATURE_COUNT)
        targets = (features[:, :11] - 5) / 3
        output = reader.fit_noise_network(features, targets, 300)(features)
    assert (output - targets)[:, :-1].abs().mean() < 0.3
    assert ((output[:, -1] > 0) == (targets[:, -1] > 0)).float().mean() > 0.9
