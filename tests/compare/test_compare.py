import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data

from unblur.compare.experiment import degrade_image, run_experiment


def test_compare_writes_a_grid_and_tables(command, tmp_path, monkeypatch):
    def fail_download(*args, **kwargs):
        raise OSError("network is unreachable")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setattr(torch.hub, "download_url_to_file", fail_download)
    Image.fromarray(data.astronaut()[40:120, 150:230]).save("face.png")

    status, output, errors = command("compare", "face.png")

    assert status == 0, errors
    assert "column is left out" in errors
    assert Path("comparison/table.md").read_text() in output
    table = json.loads(Path("comparison/table.json").read_text())
    assert len(table["means"]) == len(table["pictures"]) == 2 * 7
    assert list(table["means"][0]) == ["noise", "method", "psnr", "ssim", "lpips", "seconds"]
    low_noise_psnr = {row["method"]: row["psnr"] for row in table["means"] if row["noise"] == 0.1}
    assert max(low_noise_psnr, key=low_noise_psnr.get) == "auto"
    assert Image.open("comparison/grid.png").width > 9 * 150
    assert "--overwrite" in command("compare", "face.png")[2]


def test_degrade_image_aligns_the_reference_with_the_measurement():
    rng, shift_psf = np.random.default_rng(0), np.array([[0, 0, 1.0]])
    measurement, reference = degrade_image(rng.random((40, 44, 3)), shift_psf, 0, rng)
    np.testing.assert_allclose(measurement[:, 1:], reference[:, :-1], atol=1e-6)


@pytest.mark.parametrize(
    ("noise", "message"), [(2, r"not \[2\]"), (0.1, r"small\.png is 30×20 pixels.* 5×5 PSF")]
)
def test_run_experiment_names_invalid_values(noise, message):
    references = {"small.png": np.zeros((20, 30, 3))}
    with pytest.raises(ValueError, match=message):
        run_experiment(references, ["disk:2"], [noise], None, None, 0, print, print)
