import itertools
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from skimage import data

import unblur
from unblur import cli
from unblur.priors.checkpoint import load_network, save_network
from unblur.priors.network import NetworkConfig
from unblur.priors.tying import are_weights_tied
from unblur.training import loop, validation
from unblur.training.architecture import DEEP_SOLVER_DEPTHS, create_network, extend_network
from unblur.training.options import TrainingOptions
from unblur.training.trainer import CPU_WARMUP

CPU = torch.device("cpu")
FIXTURE_DIRECTORY = Path(__file__).parents[1] / "priors"
OUTPUT, RESUME_PATH = Path("prior.safetensors"), Path("prior.resume.safetensors")
SMALL_CONFIG = NetworkConfig((8, 12), (1,), (), (2,), expansion=2)
PHOTO = data.astronaut()[40:240, 150:350]


@pytest.fixture(autouse=True)
def _create_training_directory(tmp_path, monkeypatch, small_training):
    monkeypatch.chdir(tmp_path)
    Path("images").mkdir()
    Image.fromarray(PHOTO).save("images/a.png")
    tifffile.imwrite("images/b.tif", 16 * PHOTO[:50, :50, 1].astype(np.uint16))


def run_command(arguments):
    return cli.run(["train", "images", *map(str, arguments)])


def run_steps(step_count, **options):
    """Interrupt a run after ``step_count`` steps, each of which saves a checkpoint."""
    options = TrainingOptions(device="cpu", **options)
    with closing(loop.train_prior(Path("images"), OUTPUT, options, 0)) as reports:
        return list(itertools.islice(reports, step_count))


@pytest.fixture
def _skip_validation(monkeypatch):
    monkeypatch.setattr(validation.Validation, "compute_scores", lambda *_: {})


def save_small_prior(is_solver_trained=False):
    network = create_network(SMALL_CONFIG, 0)
    if is_solver_trained:
        network = extend_network(network, deeper=False)
        network.is_solver_trained = True
    save_network(network, Path("start.safetensors"), torch.float32)
    return "start.safetensors"


def test_stage_1_learns_from_scratch_and_resumes(monkeypatch):
    monkeypatch.setattr(loop, "NetworkConfig", lambda: SMALL_CONFIG)
    thread_count, random_state = torch.get_num_threads(), torch.get_rng_state()
    first, resumed = (run_steps(count, stage="1", batch=2, rate=0.01) for count in (40, 1))
    assert first[-1].scores["noise 0.4"] > first[0].scores["noise 0.4"] + 0.5
    assert resumed[0].scores == pytest.approx(first[-1].scores)
    assert resumed[0].step == 41
    assert resumed[0].fraction_complete > first[-1].fraction_complete
    assert torch.get_num_threads() == thread_count
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.usefixtures("_skip_validation")
def test_stage_2_trains_every_stage_and_the_error_head():
    reports = run_steps(10, stage="2", batch=1, start=save_small_prior())
    network = load_network(RESUME_PATH, CPU)
    assert np.isfinite([report.loss for report in reports]).all()
    assert network.is_solver_trained
    assert are_weights_tied(network.state_dict())
    assert len({float(stage.tail.weight.detach().norm()) for stage in network.stages}) == 7
    assert all(stage.tail.weight[:12].any() for stage in network.stages)
    assert all(stage.tail.weight[12:].any() for stage in network.stages[1:6])


@pytest.mark.usefixtures("_skip_validation")
def test_stage_3_trains_only_the_sampler_which_stage_2_drops(monkeypatch):
    from unblur.training import discriminator

    monkeypatch.setattr(discriminator, "fetch_resnet_weights", discriminator.resnet18().state_dict)
    start = save_small_prior(is_solver_trained=True)
    run_steps(8, stage="3", batch=1, start=start)
    network = load_network(RESUME_PATH, CPU)
    sampler, network.sampler = network.sampler, None
    assert network.step_counts == [0, 0, 8]
    assert sampler.stages[0].tail.weight.abs().max() > 0
    torch.testing.assert_close(network.state_dict(), load_network(Path(start), CPU).state_dict())
    run_steps(1, stage="2", batch=1, start=str(RESUME_PATH.rename("sampler.safetensors")))
    assert load_network(RESUME_PATH, CPU).sampler is None


def test_train_command_continues_the_bundled_prior_through_both_stages(capsys):
    assert run_command(["--minutes=0.02", "--batch=1", "--start=bundled", "--generated=2"]) == 0
    assert "camera" in capsys.readouterr().out
    paths = sorted(Path().glob("*.safetensors"))
    assert paths == [Path("prior.base.safetensors"), OUTPUT]
    target = PHOTO[:64, :64] / 255
    y = np.random.default_rng(0).normal(target, 0.05)
    for path in paths:
        assert np.std(unblur.restore(y, "none", prior=path).image - target) < 0.03


@pytest.mark.parametrize("version", [1, 2, 3])
def test_train_command_extends_a_prior_of_an_older_format(version):
    start = FIXTURE_DIRECTORY / f"format{version}.safetensors"
    assert (
        run_command(["--minutes=1e-6", "--batch=1", "--stage=2", "--deeper", "--start", start]) == 0
    )
    network = load_network(OUTPUT, CPU)
    assert network.config.stage_depths[1:6] == DEEP_SOLVER_DEPTHS
    assert network.config.has_error_head
    assert network.step_counts == [3, 5, 0]


@pytest.mark.usefixtures("_skip_validation")
def test_rate_scales_the_first_update_of_only_the_trained_stage():
    start = FIXTURE_DIRECTORY / "format2.safetensors"

    def measure_updates(rate):
        run_steps(CPU_WARMUP.covariance_steps + 2, stage="1", batch=1, start=str(start), rate=rate)
        old, new = (load_network(path, CPU).stages for path in (start, RESUME_PATH))
        RESUME_PATH.unlink()
        return [(new[index].tail.weight - old[index].tail.weight).norm().item() for index in (0, 1)]

    large, small = measure_updates(0.1), measure_updates(0.01)
    assert large[0] == pytest.approx(10 * small[0], rel=0.01)
    assert small[0] > large[1] == 0


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--rate=0", "rate must be above 0"),
        ("--rate=nan", "rate must be above 0"),
        ("--minutes=-1", "minutes must be above 0"),
        ("--decay=2", "decay must be from 0 to 1"),
        ("--stage=3", "stage 3 needs a start prior"),
        ("--output=prior.pt", "must end in .safetensors"),
    ],
)
def test_train_command_rejects_invalid_options(capsys, argument, message):
    assert run_command([argument]) != 0
    assert message in capsys.readouterr().err
    assert not list(Path().glob("prior*"))
