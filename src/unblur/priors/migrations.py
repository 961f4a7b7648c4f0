"""Converting priors of formats 1 to 3 to the current network, with the same outputs."""

from typing import Any

import torch
from torch import Tensor

from unblur.priors.network import SOLVER_STEP_COUNT, NetworkConfig

MODULE_NAMES = {
    "level": "noise_embedding",
    "context": "context_embedding",
    "embed": "embedding",
    "steer": "schedule",
    "shrink": "downsample",
    "grow": "upsample",
}
BLOCK_WEIGHT_NAMES = {
    "first.weight": "expand.weight",
    "second.weight": "project.weight",
    "modulate.weight": "modulation.weight",
    "modulate.bias": "modulation.bias",
}


def migrate_prior(
    version: int, architecture: dict[str, Any], old: dict[str, Tensor], is_solver_trained: bool
) -> tuple[NetworkConfig, dict[str, Tensor]]:
    """The configuration and weights for a file's ``architecture`` and ``old`` weights.

    These formats share one head and tail among all tasks, and before format 3 the fine blocks too.
    Each stage receives its own copy. Format 1 has blocks of two 3×3 convolutions of equal width.
    """
    new = {}
    for name, weight in old.items():
        module, _, suffix = name.partition(".")
        if module in MODULE_NAMES:
            new[f"{MODULE_NAMES[module]}.{suffix}"] = weight

    def list_blocks(prefix: str, count: int) -> list[str]:
        return [f"{prefix}.{index}" for index in range(count)]

    def copy_blocks(target: str, sources: list[str], depth: int) -> None:
        """Blocks beyond the ``sources`` are identities."""
        for index in range(depth):
            for old_name, new_name in BLOCK_WEIGHT_NAMES.items():
                if index < len(sources):
                    weight = old[f"{sources[index]}.{old_name}"].clone()
                else:
                    weight = old[f"{shared_blocks[0]}.{old_name}"] * (new_name != "project.weight")
                new[f"{target}.{index}.{new_name}"] = weight

    down, up = architecture["down"], architecture["up"]
    stages = [(list_blocks("encode.0", down[0]), list_blocks("decode.0", up[0]))]
    shared_blocks = stages[0][0] + stages[0][1]
    for step, depth in enumerate(architecture.get("own", ())):
        blocks = list_blocks(f"own.{step}", depth)
        stages.append((blocks[: depth // 2], blocks[depth // 2 :]))
    if is_solver_trained and len(stages) == 1:
        stages *= 1 + SOLVER_STEP_COUNT
    stage_depths = tuple(max(2 * len(encoder), 2 * len(decoder) - 1) for encoder, decoder in stages)
    for index, ((encoder, decoder), depth) in enumerate(zip(stages, stage_depths, strict=True)):
        stage = f"stages.{index}"
        copy_blocks(f"{stage}.encoder", encoder, depth // 2)
        copy_blocks(f"{stage}.decoder", decoder, depth - depth // 2)
        new[f"{stage}.head.weight"] = torch.cat([old["head.weight"], old["hint.weight"]], 1)
        new[f"{stage}.recurrent.weight"] = old["recall.0.weight"].clone()
        new |= {f"{stage}.{name}": old[name].clone() for name in ("tail.weight", "tail.bias")}
    for level, depth in enumerate(down[1:], 1):
        new[f"recurrent.{level - 1}.weight"] = old[f"recall.{level}.weight"]
        copy_blocks(f"encoder.{level - 1}", list_blocks(f"encode.{level}", depth), depth)
    for level, depth in enumerate(up[1:], 1):
        copy_blocks(f"decoder.{level - 1}", list_blocks(f"decode.{level}", depth), depth)
    config = NetworkConfig(
        widths=tuple(architecture["widths"]),
        encoder_depths=tuple(down[1:]),
        decoder_depths=tuple(up[1:]),
        stage_depths=stage_depths,
        expansion=1 if version == 1 else architecture["expansion"],
        projection_size=3 if version == 1 else architecture["closing"],
    )
    return config, new
