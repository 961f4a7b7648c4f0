"""PSNR, SSIM and LPIPS of H×W×3 images in 0 to 1. The result is clipped to that range."""

import warnings
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from unblur.core.arrays import Array
from unblur.core.errors import require_extra

LPIPS_BACKBONE = "timm/vgg16.tv_in1k"  # torchvision's VGG-16, for which LPIPS was calibrated
MAX_PSNR = 120.0  # in dB; equal images would give infinity, which JSON cannot represent


def compute_psnr(result: Array, reference: Array) -> float:
    """The peak signal-to-noise ratio in dB, at most ``MAX_PSNR``."""
    clipped = result.clip(0, 1).astype(np.float64)
    with np.errstate(divide="ignore"):
        psnr = peak_signal_noise_ratio(reference.astype(np.float64), clipped, data_range=1)
    return min(float(psnr), MAX_PSNR)


def compute_ssim(result: Array, reference: Array) -> float:
    """The structural similarity index, averaged over the channels."""
    return float(structural_similarity(result.clip(0, 1), reference, data_range=1, channel_axis=-1))


@cache
def load_lpips_model() -> Any:
    """LPIPS with a VGG backbone, which is downloaded on first use."""
    with require_extra("compare", "LPIPS"):
        import huggingface_hub
        from lpips import LPIPS
    try:
        weights = load_file(huggingface_hub.hf_hub_download(LPIPS_BACKBONE, "model.safetensors"))
    except Exception as error:  # the Hub's client and its HTTP library share no base class
        raise OSError(
            f"cannot download the LPIPS backbone {LPIPS_BACKBONE} from the Hugging Face Hub"
        ) from error
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
        model = LPIPS(net="vgg", pnet_rand=True, pretrained=False, verbose=False)
    # The restricted unpickler refuses this old format. The file is as trusted as its package.
    with (files("lpips") / "weights/v0.1/vgg.pth").open("rb") as file:
        model.load_state_dict(torch.load(file, "cpu", weights_only=False), strict=False)
    # Both number the layers as torchvision does: slice2.5.weight is features.5.weight.
    state = {name: weights[f"features.{name.partition('.')[2]}"] for name in model.net.state_dict()}
    model.net.load_state_dict(state)
    return model.to(memory_format=torch.channels_last)


@torch.no_grad()
def compute_lpips(result: Array, reference: Array) -> float:
    """The learned perceptual distance; 0 for equal images."""
    batches = (
        torch.tensor(image).float().clamp(0, 1).permute(2, 0, 1)[None]
        for image in (result, reference)
    )
    return float(load_lpips_model()(*batches, normalize=True))


METRICS = {"psnr": compute_psnr, "ssim": compute_ssim, "lpips": compute_lpips}
