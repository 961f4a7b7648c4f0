from contextlib import closing

import torch
from scenes import load_photo

from unblur.priors.checkpoint import BUNDLED_PATH, load_network, move_network
from unblur.training.architecture import extract_denoiser
from unblur.training.camera_noise import CROP_SIZE, CameraNoiseTrainer
from unblur.training.crops import CropSampler
from unblur.training.randomness import BatchRandom


def test_training_starts_from_the_denoiser_and_changes_it():
    device = torch.device("cpu")
    prior = load_network(BUNDLED_PATH, device)
    network = move_network(extract_denoiser(prior, 5), device)
    x = torch.tensor(load_photo(32)).permute(2, 0, 1)[None]
    assert torch.allclose(network(x, 0.1), prior(x, 0.1), atol=1e-5)
    sampler = CropSampler([load_photo()], [], CROP_SIZE, device)
    random = BatchRandom(torch.Generator().manual_seed(0), 1)
    with closing(CameraNoiseTrainer(network, sampler, random)) as trainer:
        trainer.prepare_tasks()
        losses = [trainer.run_step(1e-3) for _ in range(8)]
        trainer.export_weights()
    assert torch.tensor(losses).isfinite().all()
    assert not torch.equal(network(x, 0.1), prior(x, 0.1))
