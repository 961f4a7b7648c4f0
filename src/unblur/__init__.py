"""Remove blur and noise from images, with a small diffusion model as the prior."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from unblur.api import Result, estimate_psf, restore

__all__ = ["Result", "estimate_psf", "restore"]
__version__ = "0.6.0"


def __getattr__(name: str) -> Any:
    # PyTorch takes a second to import, which `unblur --help` should not wait for.
    if name in __all__:
        return getattr(import_module("unblur.api"), name)
    raise AttributeError(f"module 'unblur' has no attribute {name!r}")
