"""Image priors, in the form of Gaussian denoisers."""

from collections.abc import Callable
from typing import TypeAlias

from torch import Tensor

# (x, sigma) -> x on N×C×H×W tensors in [0, 1]; sigma is the noise's standard deviation.
Denoiser: TypeAlias = Callable[[Tensor, float], Tensor]
