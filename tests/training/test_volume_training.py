import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from unblur.priors.volume import VolumeNetwork, merge_blocks, split_blocks
from unblur.training import volume
from unblur.training.volume_scenes import STRUCTURES


@pytest.mark.parametrize("draw_structure", STRUCTURES)
def test_structure_is_non_negative_and_not_constant(draw_structure):
    structure = draw_structure(np.random.default_rng(0), (16, 32, 32), 2.0)
    assert structure.min() > -1e-4 * structure.max()
    assert structure.std() > 0


@pytest.mark.parametrize("seed", range(4))
def test_augmentation_transforms_the_voxels_inside_blocks(seed):
    ramp = torch.arange(512.0).view(8, 8, 8)
    stage = torch.cat([split_blocks(ramp)[0]] * 4)
    augmented = volume.augment_stage(np.random.default_rng(seed), stage, (4, 4, 4))
    merged = merge_blocks(augmented[None, 8:16], (8, 8, 8))
    assert all(merged.diff(dim=axis).unique().numel() == 1 for axis in range(3))


def test_training_writes_weights_that_load(monkeypatch, tmp_path):
    monkeypatch.setattr(volume, "SHAPES", (((8, 16, 16), (4, 6, 6), 1.0),))
    volume.train_network(tmp_path / "volume.safetensors", cpu_seconds=0.1)
    network = VolumeNetwork()
    network.load_state_dict(load_file(tmp_path / "volume.safetensors"))
    assert network.head.weight.any()
