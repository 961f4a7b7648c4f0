"""Pixel-space DDPMs in diffusers' layout, from a directory or the Hugging Face Hub."""

import json
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unblur.core.devices import get_compute_dtype
from unblur.core.errors import require_extra
from unblur.priors.channels import denoise_any_channels

with require_extra("hub", "A diffusers model"):
    import diffusers
    import huggingface_hub

SCHEDULERS = ("DDPMScheduler", "DDIMScheduler")
PREDICTIONS = ("epsilon", "v_prediction", "sample")
MAX_BATCH_PIXELS = 2**16


def _download_files(name: str, *patterns: str) -> Path:
    try:
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=list(patterns)))
    except Exception as error:  # the Hub's client and its HTTP library share no base class
        raise OSError(
            f"cannot fetch {name} from the Hugging Face Hub ({type(error).__name__}); check the "
            "name and the network, or pass a directory"
        ) from error


def _read_config(
    root: Path, component: str, filename: str, name: str
) -> tuple[Path, dict[str, Any]]:
    """A component's directory and configuration. A repository is flat or has subdirectories."""
    for directory in (root / component, root):
        if (directory / filename).is_file():
            return directory, json.loads((directory / filename).read_text(encoding="utf-8"))
    raise ValueError(f"{name} is not a diffusers DDPM: it has no {filename}")


def _check_supported(
    name: str, root: Path, unet: dict[str, Any], scheduler: dict[str, Any]
) -> None:
    channels = unet.get("in_channels", 3)
    is_latent = any((root / part).exists() for part in ("vae", "vqvae")) or channels not in (1, 3)
    violations = {
        "is a latent model": is_latent,
        f"is a {unet.get('_class_name')}": unet.get("_class_name") != "UNet2DModel",
        "is class-conditional": unet.get("num_class_embeds") or unet.get("class_embed_type"),
        f"uses {scheduler.get('_class_name')}": scheduler.get("_class_name") not in SCHEDULERS,
        "has an unknown prediction type": scheduler.get("prediction_type", "epsilon")
        not in PREDICTIONS,
        "does not predict images": unet.get("out_channels", 3) not in (channels, 2 * channels),
    }
    if violation := next((text for text, is_violated in violations.items() if is_violated), None):
        raise ValueError(f"{name} {violation}; only unconditional pixel-space DDPMs can be priors")


class Ddpm:
    """A DDPM as ``(x, sigma) -> x``, on images of any size through overlapping patches."""

    def __init__(self, name: str, device: torch.device) -> None:
        is_local = Path(name).is_dir()
        root = Path(name) if is_local else _download_files(name, "*.json")
        directory, unet = _read_config(root, "unet", "config.json", name)
        _, scheduler = _read_config(root, "scheduler", "scheduler_config.json", name)
        _check_supported(name, root, unet, scheduler)
        for suffix in () if is_local else ("safetensors", "bin"):  # .bin: restricted unpickler
            weights_path = directory / f"diffusion_pytorch_model.{suffix}"
            _download_files(name, weights_path.relative_to(root).as_posix())
            if weights_path.exists():
                break
        library: Any = diffusers
        with torch.random.fork_rng(devices=[]):  # building it draws initial weights
            self.model = library.UNet2DModel.from_pretrained(directory, low_cpu_mem_usage=False)
        self.model.to(device, memory_format=torch.channels_last).eval()
        alphas = getattr(library, scheduler["_class_name"]).from_config(scheduler).alphas_cumprod
        self.log_levels = ((1 - alphas) / alphas.clamp(min=1e-12)).double().log().numpy() / 2
        self.prediction = scheduler.get("prediction_type", "epsilon")
        self.patch_shape = np.broadcast_to(self.model.config.sample_size or 64, 2).tolist()

    def __call__(self, x: Tensor, sigma: float) -> Tensor:
        return denoise_any_channels(self._denoise_patches, self.model.config.in_channels, x, sigma)

    def _denoise_patches(self, x: Tensor, sigma: float) -> Tensor:
        (height, width), (patch_height, patch_width) = x.shape[2:], self.patch_shape
        padding = (0, max(0, patch_width - width), 0, max(0, patch_height - height))
        x = F.pad(x, padding, "replicate")
        starts = [
            np.linspace(0, n - size, -(-4 * (n - size) // (3 * size)) + 1).astype(int)
            for n, size in zip(x.shape[2:], self.patch_shape, strict=True)
        ]
        regions = [
            (..., slice(r, r + patch_height), slice(c, c + patch_width))
            for r, c in product(*starts)
        ]
        rows, columns = (torch.hann_window(n + 1, device=x.device)[1:] for n in self.patch_shape)
        window, total, weight = rows[:, None] * columns, torch.zeros_like(x), torch.zeros_like(x)
        batch_size = max(1, MAX_BATCH_PIXELS // (patch_height * patch_width))
        for start in range(0, len(regions), batch_size):
            batch = regions[start : start + batch_size]
            denoised = self._denoise(torch.cat([x[region] for region in batch]), sigma)
            for region, patch in zip(batch, denoised.chunk(len(batch)), strict=True):
                total[region] += window * patch
                weight[region] += window
        return (total / weight)[..., :height, :width]

    def _denoise(self, x: Tensor, sigma: float) -> Tensor:
        """The DDPM sees ``sqrt(a) * u``, where ``u`` spans [-1, 1] and has noise of level ``s``."""
        u, s = 2 * x - 1, 2 * sigma
        a = 1 / (1 + s**2)
        step = np.interp(np.log(s), self.log_levels, np.arange(len(self.log_levels)))
        dtype = get_compute_dtype(x.device)
        with torch.autocast(x.device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
            output = self.model(a**0.5 * u, x.new_full((len(x),), float(step))).sample
        output = output[:, : x.shape[1]].float()  # any further channels are a learned variance
        denoised: Tensor = {
            "epsilon": u - s * output,
            "v_prediction": a * u - s * a**0.5 * output,
            "sample": output,
        }[self.prediction]
        return (denoised + 1) / 2
