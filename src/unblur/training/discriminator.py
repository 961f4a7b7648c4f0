"""The sampler's discriminator: patch heads on frozen ResNet-18 features (Sauer et al. 2021)."""

from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from unblur.core.errors import require_extra
from unblur.core.filters import compute_local_mean
from unblur.priors.layers import Conv2d

with require_extra("train", "Training stage 3"):
    import huggingface_hub
    from torchvision.models import resnet18

RESNET_REPOSITORY = "timm/resnet18.a1_in1k"
# Input channels, output channels, kernel size and stride. The last head reads pixels.
HEAD_LAYERS = (
    ((128, 64, 1, 1), (64, 96, 4, 2), (96, 96, 3, 1)),
    ((128, 96, 3, 1), (96, 128, 4, 2), (128, 128, 3, 1)),
    ((256, 128, 3, 1), (128, 128, 3, 1)),
    ((512, 192, 1, 1), (192, 192, 3, 1)),
    ((8, 32, 3, 1), (32, 64, 4, 2), (64, 64, 3, 1), (64, 96, 4, 2)),
)


def fetch_resnet_weights() -> dict[str, Tensor]:
    try:
        path = huggingface_hub.hf_hub_download(RESNET_REPOSITORY, "model.safetensors")
    except Exception as error:  # the Hub's client and its HTTP library share no base class
        raise OSError(
            f"cannot fetch {RESNET_REPOSITORY} from the Hugging Face Hub ({type(error).__name__})"
        ) from error
    weights: dict[str, Tensor] = load_file(path)
    return weights


def _build_head(layers: tuple[tuple[int, int, int, int], ...]) -> nn.Sequential:
    modules: list[nn.Module] = []
    for input_count, output_count, size, stride in layers:
        convolution = Conv2d(input_count, output_count, size, stride, (size - 1) // 2)
        modules += [spectral_norm(convolution), nn.LeakyReLU(0.2)]
    return nn.Sequential(*modules, Conv2d(layers[-1][1], 1, 1))


def _compute_rms(x: Tensor, dims: tuple[int, ...]) -> Tensor:
    return (x.square().mean(dims, keepdim=True) + 1e-12).sqrt()


def _compute_high_pass(x: Tensor) -> Tensor:
    return x - compute_local_mean(x, 5)


class Discriminator(nn.Module):
    """Compares ``image + std * real`` with ``image + std * fake``. Only ``heads`` are trained."""

    def __init__(self, compute_dtype: torch.dtype, seed: int) -> None:
        super().__init__()
        self.compute_dtype = compute_dtype
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.heads = nn.ModuleList(map(_build_head, HEAD_LAYERS))
            self.resnet: Any = resnet18()
        self.resnet.load_state_dict(fetch_resnet_weights())
        del self.resnet.layer4, self.resnet.fc
        self.resnet.maxpool = nn.AvgPool2d(3, 2, 1)  # max pooling gives grid-patterned gradients
        self.resnet.eval().requires_grad_(False).to(memory_format=torch.channels_last)

    def forward(
        self, image: Tensor, std: Tensor, typical_std: Tensor, real: Tensor, fake: Tensor
    ) -> tuple[list[Tensor], Tensor]:
        """Each head's logits for ``real`` minus those for ``fake``, and their feature distance."""
        with torch.no_grad():
            references = self._extract_features(torch.cat([image, image + std * real]))
        inputs, distances = [], []
        for reference, generated in zip(
            references, self._extract_features(image + std * fake), strict=True
        ):
            base, expected = reference.chunk(2)
            channel_scale = _compute_rms(expected, (0, 2, 3))
            channel_scale = channel_scale + 0.2 * channel_scale.mean()
            crop_scale = _compute_rms((expected - base) / channel_scale, (1, 2, 3)) + 0.02
            scale = 1 / (channel_scale * crop_scale)
            distances.append(((generated - expected) * scale).abs().mean())
            pair = [
                torch.cat([f / channel_scale, (f - base) * scale], 1) for f in (expected, generated)
            ]
            inputs.append(torch.cat(pair))
        inputs.append(torch.cat([_pack_pixels(image, std, typical_std, e) for e in (real, fake)]))
        logits = [
            head(x.to(self.compute_dtype, memory_format=torch.channels_last)).float()
            for head, x in zip(self.heads, inputs, strict=True)
        ]
        return [torch.sub(*pair.chunk(2)) for pair in logits], torch.stack(distances).mean()

    def _extract_features(self, image: Tensor) -> list[Tensor]:
        x = ((image.clamp(-0.1, 1.2) - 0.45) / 0.226).contiguous(memory_format=torch.channels_last)
        features = [self.resnet.bn1(self.resnet.conv1(x)).relu()]
        x = self.resnet.maxpool(features[0])
        for layer in (self.resnet.layer1, self.resnet.layer2, self.resnet.layer3):
            features.append(x := layer(x))
        return features


def _pack_pixels(image: Tensor, std: Tensor, typical_std: Tensor, error: Tensor) -> Tensor:
    """The pixel head's eight input planes for a standardized ``error``."""
    luminance = image.mean(1, keepdim=True)
    detail = _compute_high_pass(luminance + std * error)
    planes = [
        (detail / std).asinh(),
        (detail / 0.02).asinh(),
        2 * _compute_high_pass(error),
        error,
        (_compute_high_pass(luminance) / std).asinh(),
        (std / typical_std).log(),
        (typical_std / 0.04).log().expand_as(std),
        2 * luminance - 1,
    ]
    return torch.cat(planes, 1)
