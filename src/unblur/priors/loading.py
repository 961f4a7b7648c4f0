"""Resolving the ``prior`` option to a denoiser. Loaded models are cached."""

import os
import re
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import torch

from unblur.priors import Denoiser, dncnn
from unblur.priors.checkpoint import BUNDLED_PATH, load_network


def load_prior(prior: Any, method: str, device: torch.device) -> Denoiser:
    """``prior`` is a name, a path, a Hub id, a callable, or None for the default of ``method``."""
    if callable(prior):
        return cast(Denoiser, prior)
    if prior is None:
        prior = "dncnn" if method == "dncnn" else "bundled"
    if not isinstance(prior, str | os.PathLike):
        raise TypeError(
            "prior must be a name, a path, a Hub id or a callable (x, sigma) -> x, "
            f"got {type(prior).__name__}"
        )
    name = os.fspath(prior)
    path = dncnn.fetch_weights() if name == "dncnn" else get_prior_path(name)
    if path.exists():  # the cache key has its modification time, so a retrained file is reloaded
        return _load_model(str(path.resolve()), path.stat().st_mtime_ns, device)
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) or path.suffix in (".safetensors", ".pth"):
        raise ValueError(f"prior {name!r} is not a file, a directory, a Hub id, bundled or dncnn")
    return _load_model(name, 0, device)


def get_prior_path(name: str) -> Path:
    return BUNDLED_PATH if name == "bundled" else Path(name)


@lru_cache(4)
def _load_model(name: str, modification_time: int, device: torch.device) -> Denoiser:
    path = Path(name)
    if not path.is_file():
        from unblur.priors.hub import Ddpm

        return Ddpm(name, device)
    if path.suffix.lower() in (".pth", ".pt"):
        return dncnn.DnCNN(path, device)
    return load_network(path, device).freeze_weights()
