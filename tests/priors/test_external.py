import json
import os
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import torch
from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel
from scenes import SHAKE_PSF, apply_blur, compute_psnr, load_photo
from scipy import ndimage
from torch import nn

import unblur
from unblur.priors import dncnn
from unblur.priors.channels import denoise_any_channels
from unblur.priors.hub import Ddpm

CPU = torch.device("cpu")


def save_small_ddpm(directory, prediction="epsilon", nested=False, channels=3, output_channels=3):
    blocks = {"down_block_types": ["DownBlock2D"] * 2, "up_block_types": ["UpBlock2D"] * 2}
    unet = UNet2DModel(
        16,
        channels,
        output_channels,
        block_out_channels=(8, 8),
        norm_num_groups=4,
        layers_per_block=1,
        **blocks,
    )
    scheduler = DDPMScheduler(prediction_type=prediction)
    for part in [DDPMPipeline(unet, scheduler)] if nested else [unet, scheduler]:
        part.save_pretrained(directory)
    return scheduler


@pytest.mark.parametrize("prediction", ["epsilon", "v_prediction", "sample"])
@pytest.mark.parametrize("nested", [False, True])
def test_ddpm_interprets_predictions_as_diffusers_does(tmp_path, prediction, nested):
    scheduler = save_small_ddpm(tmp_path, prediction, nested, output_channels=6 if nested else 3)
    scheduler.register_to_config(clip_sample=False)
    prior, alpha = Ddpm(str(tmp_path), CPU), scheduler.alphas_cumprod[120]
    x = torch.rand(1, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        model_input = alpha.sqrt() * (2 * x - 1)
        step = scheduler.step(prior.model(model_input, 120).sample[:, :3], 120, model_input)
        result = prior(x, float(((1 - alpha) / alpha).sqrt()) / 2)
    torch.testing.assert_close(result, (step.pred_original_sample + 1) / 2, atol=0.03, rtol=0)


@pytest.mark.parametrize("shape", [(1, 3, 37, 50), (2, 1, 9, 17)])
@pytest.mark.parametrize("channels", [1, 3])
def test_ddpm_patches_cover_any_size(tmp_path, shape, channels):
    save_small_ddpm(tmp_path, channels=channels, output_channels=channels)
    prior = Ddpm(str(tmp_path), CPU)
    prior.model.forward = lambda x, step: SimpleNamespace(sample=0 * x)
    x = torch.rand(shape)
    torch.testing.assert_close(prior(x, 0.1), x)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", {"in_channels": 4}, "latent"),
        ("config.json", {"num_class_embeds": 10}, "class-conditional"),
        ("config.json", {"_class_name": "UNet2DConditionModel"}, "UNet2DConditionModel"),
        ("scheduler_config.json", {"_class_name": "ScoreSdeVeScheduler"}, "ScoreSdeVe"),
    ],
)
def test_ddpm_rejects_unsupported_models(tmp_path, file, change, message):
    save_small_ddpm(tmp_path)
    (tmp_path / file).write_text(json.dumps(json.loads((tmp_path / file).read_text()) | change))
    with pytest.raises(ValueError, match=message):
        unblur.restore(load_photo(16), "none", prior=tmp_path)


def test_failed_download_names_the_model(tmp_path, monkeypatch):
    def raise_connection_error(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "snapshot_download", raise_connection_error)
    monkeypatch.setattr(torch.hub, "download_url_to_file", raise_connection_error)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    with pytest.raises(OSError, match="cannot fetch some/model"):
        unblur.restore(load_photo(16), "none", prior="some/model")
    with pytest.raises(OSError, match="cannot download DnCNN"):
        unblur.restore(load_photo(16), "none", method="dncnn")


def test_pretrained_cifar_ddpm_restores():
    y, expected = apply_blur(load_photo(56)[12:, 12:], noise=0.03)
    result = unblur.restore(y, SHAKE_PSF, prior="google/ddpm-cifar10-32", gamma=1)
    assert compute_psnr(result.image, expected) > compute_psnr(y, expected) + 2


def test_restore_accepts_any_callable_as_prior():
    def apply_gaussian(x, sigma):
        return torch.tensor(
            ndimage.gaussian_filter(x.numpy(), (0, 0, 0.4 + 4 * sigma, 0.4 + 4 * sigma))
        )

    y, expected = apply_blur(load_photo())
    assert (
        compute_psnr(unblur.restore(y, SHAKE_PSF, prior=apply_gaussian).image, expected)
        > compute_psnr(y, expected) + 2
    )


def test_dncnn_matches_its_layers_and_is_downloaded_once(tmp_path, monkeypatch):
    layers = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 3, 3, padding=1))
    torch.save(nn.ModuleDict({"model": layers}).state_dict(), source := tmp_path / "source.pth")
    monkeypatch.setattr(dncnn, "WEIGHTS_URL", source.as_uri())
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    x = torch.rand(1, 3, 12, 12)
    torch.testing.assert_close(
        dncnn.DnCNN(dncnn.fetch_weights(), CPU)(x, 0.1), x - layers(x), atol=0.01, rtol=0
    )
    source.unlink()
    y, options = load_photo(32, grey=True), {"psf": "disk:1", "method": "dncnn", "noise": 0.05}
    cached = unblur.restore(y, **options).image
    explicit = unblur.restore(y, prior=dncnn.DnCNN(dncnn.fetch_weights(), CPU), **options).image
    np.testing.assert_array_equal(cached, explicit)
    assert np.abs(cached - unblur.restore(y, prior=lambda x, _: x, **options).image).mean() > 1e-3


@pytest.mark.parametrize(("model_channels", "image_channels"), [(3, 1), (1, 3)])
def test_denoise_any_channels_presents_white_noise_of_the_stated_level(
    model_channels, image_channels
):
    def check_noise(x, sigma):
        assert x.shape[1] == model_channels
        covariance = torch.cov(x.transpose(0, 1).flatten(1)).view(model_channels, -1)
        torch.testing.assert_close(
            covariance / sigma**2, torch.eye(model_channels), atol=0.05, rtol=0
        )
        return x / 2

    x = 0.1 * torch.randn(1, image_channels, 128, 128, generator=torch.Generator().manual_seed(1))
    torch.testing.assert_close(denoise_any_channels(check_noise, model_channels, x, 0.1), x / 2)


def test_dncnn_rejects_a_pickle_that_runs_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    torch.save(Payload(), tmp_path / "payload.pth")
    with pytest.raises(ValueError, match="not plain DnCNN weights"):
        unblur.restore(load_photo(16), "none", prior=tmp_path / "payload.pth")
    assert not (tmp_path / "created").exists()
