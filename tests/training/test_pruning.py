import torch
from skimage import data

from unblur.priors.checkpoint import BUNDLED_PATH, load_network, save_network
from unblur.training import pruning
from unblur.training.batches import Simulator
from unblur.training.crops import CropSampler
from unblur.training.psfs import generate_psf_bank

CPU = torch.device("cpu")


def test_select_channels_drops_a_redundant_group_without_error():
    generator = torch.Generator().manual_seed(0)
    hidden = torch.randn(8, 500, generator=generator)
    hidden = torch.cat([hidden, hidden[:4] + hidden[4:]])
    weight = torch.randn(5, 12, generator=generator)
    kept, refitted = pruning.select_channels(weight, (hidden @ hidden.T).double(), 8)
    torch.testing.assert_close(refitted @ hidden[kept], weight @ hidden, atol=0.02, rtol=0)


@torch.no_grad()
def test_pruned_network_round_trips_and_still_denoises(tmp_path, monkeypatch):
    monkeypatch.setattr(pruning, "BATCH_COUNT", 1)
    network, photo = load_network(BUNDLED_PATH, CPU), data.coffee() / 255
    simulator = Simulator(CropSampler([photo], [], 96, CPU), generate_psf_bank(8, 0), 96)
    pruned = pruning.prune_network(network, pruning.measure_covariances(network, simulator), 1)
    save_network(pruned, tmp_path / "pruned.safetensors")
    loaded = load_network(tmp_path / "pruned.safetensors", CPU)
    assert loaded.config.expansion == 1
    x = torch.tensor(photo[100:164, 200:264]).float().permute(2, 0, 1)[None]
    y = x + 0.1 * torch.randn(x.shape, generator=torch.Generator().manual_seed(0))
    assert (loaded(y, 0.1) - x).std() < 0.6 * (y - x).std()
