import numpy as np
import torch
from scenes import SHAKE_PSF, apply_blur, compress_jpeg, load_photo

import unblur
from unblur.core.options import RestoreOptions
from unblur.estimation.highlights import estimate_clipping_margin, find_lamps
from unblur.estimation.patches import NormalizedPatches
from unblur.pipeline.planar import plan_planes


def make_photo(exposure, lamp_intensity):
    linear = exposure * load_photo(200) ** 2.2
    for row, column in np.random.default_rng(0).integers(20, 180, (8, 2)):
        linear[row : row + 3, column : column + 3] += lamp_intensity
    return compress_jpeg(apply_blur(linear, noise=0.001)[0].clip(0, 1) ** (1 / 2.2), 92)


def to_patches(photo):
    return NormalizedPatches(torch.tensor(photo / 255).float().permute(2, 0, 1)[None], None, 0.98)


def test_lamps_change_neither_the_gamma_nor_much_of_the_noise():
    dark, lit = (unblur.restore(make_photo(0.3, n), SHAKE_PSF) for n in (0, 40))
    assert lit.gamma > 1.9
    assert lit.noise < 1.5 * dark.noise


def test_lamps_are_faded_and_lower_the_white_level():
    patches = to_patches(make_photo(0.3, 40))
    faded = find_lamps(patches.x, len(SHAKE_PSF)).fade_contrast(patches)
    assert faded.x.max() < 0.8 < patches.x.max()
    assert estimate_clipping_margin(patches) > 0.03


def test_bright_scene_keeps_its_highlights_as_measurements():
    patches = to_patches(make_photo(1.4, 0))
    assert find_lamps(patches.x, len(SHAKE_PSF)) is None
    assert estimate_clipping_margin(patches) == 0


def test_heavy_noise_is_not_taken_for_lamps():
    y = apply_blur(load_photo(200), noise=0.5)[0]
    patches = NormalizedPatches(torch.tensor(y).permute(2, 0, 1)[None])
    assert find_lamps(patches.x, len(SHAKE_PSF)) is None


def test_unclipped_highlights_do_not_imply_a_camera():
    scene = 0.3 * np.tile(load_photo(300), (1, 2, 1))
    for row, column in np.random.default_rng(0).integers(20, 280, (8, 2)):
        scene[row : row + 12, 2 * column : 2 * column + 12] = 0.9
    y = apply_blur(scene, noise=0.07)[0]
    assert find_lamps(to_patches(255 * y).x, len(SHAKE_PSF))
    plan = plan_planes(y, RestoreOptions(psf=SHAKE_PSF), lambda _: None)
    assert plan.tasks[0][1].parameters.gamma == 1
