"""The options of a training run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

FIRST_STAGE_FRACTION = 0.6  # of the time, when stages 1 and 2 both run


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """
    Parameters
    ----------
    minutes
        Total training time, including earlier interrupted runs.
    start
        Continue from this prior's file, or from the built-in prior with "bundled".
    stage
        1 trains the denoiser; 2 trains the solver, its error head and the denoiser jointly; both
        runs 1, then 2; 3 trains the sampler for --detail adversarially, after stage 2.
    validation
        A directory of images to score on. By default every twentieth image is held out.
    batch
        The pixels in a step of stage 1, in crops of 64×64; stage 2 takes half as many, and stage
        3 a quarter. By default 16, or 256 on CUDA.
    generated
        The number of generated images (shapes, text, stars, cells) to add.
    rate
        The peak learning rate. By default 0.002, 0.001 and 0.0004 in stages 1, 2 and 3.
    decay
        The fraction of the last stage over which the learning rate falls to zero.
    deeper
        Give the solver's steps as many fine-resolution blocks as the built-in prior has.
    device
        cpu or cuda. By default the fastest available.
    seed
        For the initial weights, the crops and their degradations.
    """

    minutes: float = 60
    start: str | None = None
    stage: Literal["1", "2", "3", "both"] = "both"
    validation: Path | None = None
    batch: int | None = None
    generated: int = 0
    rate: float | None = None
    decay: float = 0.4
    deeper: bool = False
    device: str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("minutes", "batch", "rate"):
            if (value := getattr(self, name)) is not None and not 0 < value < float("inf"):
                raise ValueError(f"{name} must be above 0 and finite, got {value}")
        for name in ("generated", "seed"):
            if (value := getattr(self, name)) < 0:
                raise ValueError(f"{name} must be at least 0, got {value}")
        if not 0 <= self.decay <= 1:
            raise ValueError(f"decay must be from 0 to 1, got {self.decay}")

    def plan_stages(self) -> list[tuple[int, float, float]]:
        """Each stage's number, and its start and end in seconds of training time."""
        total = 60 * self.minutes
        if self.stage != "both":
            return [(int(self.stage), 0.0, total)]
        return [(1, 0.0, FIRST_STAGE_FRACTION * total), (2, FIRST_STAGE_FRACTION * total, total)]
