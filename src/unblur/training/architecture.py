"""Creating a network, and adding the parts that each training stage needs."""

from dataclasses import replace

import torch
from torch import Tensor

from unblur.priors.network import (
    DENOISER_STAGE,
    SOLVER_STEP_COUNT,
    NetworkConfig,
    UNet,
    build_network,
)
from unblur.priors.tying import tie_weights

DEEP_SOLVER_DEPTHS = (3, 5, 5, 5, 5)  # the first step's rough estimate needs the fewest blocks
RESAMPLING_GAIN = 1.5  # PyTorch's default initialization attenuates the coarse levels


def create_network(config: NetworkConfig, seed: int) -> UNet:
    """A randomly initialized network with tied weights, on the CPU."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        weights = UNet(config).state_dict()
    for name, weight in weights.items():
        if name.startswith(("downsample", "upsample")):
            weight.mul_(RESAMPLING_GAIN)
    return build_network(config, tie_weights(weights))


def extend_network(network: UNet, deeper: bool) -> UNet:
    """A copy of ``network`` with all seven stages and an error head, but no sampler network.

    Outputs do not change, and tied weights stay tied. A new stage starts as a copy of the last
    existing one. ``deeper`` adds blocks to the solver's stages, up to ``DEEP_SOLVER_DEPTHS``.
    """
    old_depths = network.config.stage_depths
    solver_depths = old_depths[1 : 1 + SOLVER_STEP_COUNT] or old_depths * SOLVER_STEP_COUNT
    if deeper:
        solver_depths = tuple(map(max, solver_depths, DEEP_SOLVER_DEPTHS))
    sampler_depths = old_depths[1 + SOLVER_STEP_COUNT :] or (solver_depths[-1] + 1,)
    depths = (old_depths[0], *solver_depths, *sampler_depths)
    config = replace(network.config, stage_depths=depths, has_error_head=True)
    weights = _copy_trunk(network)
    for index, depth in enumerate(depths):
        stage = _extend_stage(network, min(index, len(old_depths) - 1), config, depth)
        if index >= len(old_depths) and index > SOLVER_STEP_COUNT:  # it predicts another quantity
            stage["tail.weight"].zero_()
            stage["tail.bias"].zero_()
        weights |= {f"stages.{index}.{name}": weight for name, weight in stage.items()}
    extended = build_network(config, weights)
    extended.is_solver_trained = network.is_solver_trained
    extended.step_counts = [*network.step_counts[:2], 0]
    return extended


def create_sampler(network: UNet) -> UNet:
    """A copy of the trunk and the sampler stage of a jointly trained ``network``."""
    stage = network.stages[-1].state_dict(prefix="stages.0.")
    weights = _copy_trunk(network) | {name: weight.clone() for name, weight in stage.items()}
    config = replace(network.config, stage_depths=network.config.stage_depths[-1:])
    return build_network(config, weights)


def extract_denoiser(network: UNet, depth: int) -> UNet:
    """A copy of the trunk and the denoiser's stage, which is extended to ``depth`` blocks."""
    config = replace(network.config, stage_depths=(depth,), has_error_head=True)
    stage = _extend_stage(network, DENOISER_STAGE, config, depth)
    weights = _copy_trunk(network) | {f"stages.0.{name}": w for name, w in stage.items()}
    weights["context_embedding.weight"].zero_()
    return build_network(config, weights)


def _copy_trunk(network: UNet) -> dict[str, Tensor]:
    weights = network.state_dict().items()
    return {name: w.clone() for name, w in weights if not name.startswith(("stages", "sampler"))}


def _extend_stage(
    network: UNet, index: int, config: NetworkConfig, depth: int
) -> dict[str, Tensor]:
    """The weights of stage ``index``, padded with zero channels and with identity blocks."""
    stage = network.stages[index]
    weights: dict[str, Tensor] = {name: w.clone() for name, w in stage.state_dict().items()}
    for name, axis, size in (
        ("head.weight", 1, config.input_channels),
        ("tail.weight", 0, config.output_channels),
        ("tail.bias", 0, config.output_channels),
    ):
        shape = list(weights[name].shape)
        shape[axis] = size - shape[axis]
        weights[name] = torch.cat([weights[name], weights[name].new_zeros(shape)], axis)
    for side, count in (("encoder", depth // 2), ("decoder", depth - depth // 2)):
        blocks = list(stage.get_submodule(side).children())
        sources = blocks or list(stage.get_submodule("decoder").children())
        for position in range(len(blocks), count):
            for name, weight in sources[position % len(sources)].state_dict().items():
                weights[f"{side}.{position}.{name}"] = weight * (name != "project.weight")
    return weights
