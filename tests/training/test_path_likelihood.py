import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from skimage import data

from unblur.estimation.blind.path_network import PATCH_SIZE, PathNetwork, load_path_network
from unblur.training import path_likelihood
from unblur.training.crops import CropSampler
from unblur.training.path_likelihood import CROP_SIZE, apply_poses, simulate_patches
from unblur.training.randomness import BatchRandom

SAMPLER = CropSampler([data.coffee() / 255], [], CROP_SIZE, torch.device("cpu"))


@given(st.integers(-9, 9), st.integers(-9, 9), st.integers(-1, 1))
def test_apply_poses_moves_a_point_by_the_shift_and_along_its_tangent(down, right, turn):
    scene = torch.zeros(1, 1, CROP_SIZE, CROP_SIZE)
    scene[..., CROP_SIZE // 2, CROP_SIZE // 2 + 20] = 1
    patch = apply_poses(scene, torch.tensor([[[1.0 * down], [right]]]), torch.tensor([[turn / 20]]))
    position = np.unravel_index(int(patch.argmax()), (PATCH_SIZE, PATCH_SIZE))
    assert position == (PATCH_SIZE // 2 + down + turn, PATCH_SIZE // 2 + 20 + right)


def test_bundled_network_picks_the_true_path_of_most_patches():
    inputs = simulate_patches(SAMPLER, BatchRandom(torch.Generator().manual_seed(0), 24))
    network = load_path_network()
    logits = network.embed_patches(inputs["y"]) @ network.embed_paths(inputs["paths"][:, 0]).T
    assert (logits.argmax(1) == torch.arange(24)).float().mean() > 0.6


def test_train_network_writes_weights_that_load(tmp_path, monkeypatch):
    monkeypatch.setitem(path_likelihood.BATCH_SIZES, "cpu", 2)
    losses = list(path_likelihood.train_network(SAMPLER, 0.2, tmp_path / "weights.safetensors"))
    assert np.isfinite(losses[0])
    PathNetwork().load_state_dict(load_file(tmp_path / "weights.safetensors"))
