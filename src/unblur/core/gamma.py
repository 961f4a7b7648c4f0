"""Conversions between encoded pixel values and linear light."""

from typing import TypeAlias

from torch import Tensor

CAMERA_GAMMA = 2.2

# One exponent, or one for each image of a batch, N×1×1×1.
Gamma: TypeAlias = float | Tensor


def is_identity(gamma: Gamma) -> bool:
    return not isinstance(gamma, Tensor) and gamma == 1


def to_linear(encoded: Tensor, gamma: Gamma) -> Tensor:
    """``sign(encoded) * |encoded| ** gamma``."""
    if is_identity(gamma):
        return encoded
    return encoded * encoded.abs().clamp(min=1e-6) ** (gamma - 1)


def compute_encoded_difference(a: Tensor, b: Tensor, gamma: Gamma, toe: Tensor) -> Tensor:
    """``f(a) - f(b)`` for linear ``a`` and ``b``, with ``f(x) = x ** (1 / gamma)`` above ``toe``.

    Below ``toe``, ``f`` continues along its tangent, since a root is infinitely steep at zero.
    """
    root = toe ** (1 / gamma)
    slope = root / toe / gamma

    def encode(linear: Tensor) -> Tensor:
        curved = linear.abs().maximum(toe) ** (1 / gamma) - root
        return linear.sign() * curved + linear.clamp(-toe, toe) * slope

    return encode(a) - encode(b)
