"""DnCNN (Zhang et al. 2017), with its authors' weights for blind colour denoising."""

import pickle
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from unblur.core.devices import get_compute_dtype
from unblur.priors.channels import denoise_any_channels

WEIGHTS_URL = "https://github.com/cszn/KAIR/releases/download/v1.0/dncnn_color_blind.pth"
MAX_SIGMA = 55 / 255  # the highest noise level that it was trained on


def fetch_weights() -> Path:
    """The path of the authors' file, downloaded into PyTorch's cache on first use."""
    path = Path(torch.hub.get_dir(), "checkpoints", WEIGHTS_URL.rpartition("/")[2])
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            torch.hub.download_url_to_file(WEIGHTS_URL, str(path), progress=False)
        except OSError as error:
            raise OSError(
                f"cannot download DnCNN from {WEIGHTS_URL} ({error}); download it manually and "
                "pass the file as the prior"
            ) from error
    return path


class DnCNN:
    """A ``Denoiser`` from a PyTorch state dict, which is read with the restricted unpickler."""

    def __init__(self, path: Path, device: torch.device) -> None:
        try:
            state = torch.load(path, "cpu", weights_only=True)
            pairs = [
                (state[f"model.{index}.weight"], state[f"model.{index}.bias"])
                for index in range(0, len(state), 2)
            ]
            self.channel_count: int = pairs[0][0].shape[1]
        except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, TypeError) as error:
            raise ValueError(
                f"{path} is not plain DnCNN weights (model.0.weight, model.0.bias, model.2.weight…)"
            ) from error
        # The first layer stays in float32, as bfloat16 would round weak noise away.
        dtypes = [torch.float32] + [get_compute_dtype(device)] * (len(pairs) - 1)
        self.layers = [
            (weight.to(device, dtype, memory_format=torch.channels_last), bias.to(device, dtype))
            for (weight, bias), dtype in zip(pairs, dtypes, strict=True)
        ]

    def __call__(self, x: Tensor, sigma: float) -> Tensor:
        return denoise_any_channels(self._denoise, self.channel_count, x, sigma)

    def _denoise(self, x: Tensor, sigma: float) -> Tensor:
        scale = min(1, MAX_SIGMA / sigma)
        noise = (x - 0.5) * scale + 0.5
        for index, (weight, bias) in enumerate(self.layers):
            noise = F.conv2d(
                (noise.relu_() if index else noise).to(weight.dtype), weight, bias, padding=1
            )
        return x - noise.float().contiguous() / scale
