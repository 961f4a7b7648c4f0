import numpy as np
import pytest
from scenes import SHAKE_PSF, apply_blur, compute_psnr, to_uint8
from scipy import ndimage
from skimage import data

import unblur
from unblur.core.options import RestoreOptions
from unblur.pipeline.planar import plan_planes
from unblur.psf.parametric import make_gaussian_psf

SHARP = data.coffee()[60:300, 150:420] / 255
SOFT = ndimage.gaussian_filter(SHARP, (2.5, 2.5, 0))


def get_reduction(scene, psf=SHAKE_PSF, **options):
    photo = to_uint8(apply_blur(scene, psf, noise=0.004)[0])
    plan = plan_planes(photo, RestoreOptions(psf=psf, gamma=1, **options), lambda _: None)
    return plan.tasks[0][1].parameters.reduction


def test_oversampled_photo_is_restored_at_half_resolution_without_loss():
    assert get_reduction(SOFT) == 2
    assert get_reduction(SOFT, full_resolution=True) == 1
    y, expected = apply_blur(SOFT)
    reduced, full = (unblur.restore(y, SHAKE_PSF, full_resolution=f).image for f in (False, True))
    assert compute_psnr(reduced, expected) > compute_psnr(full, expected) - 0.3


@pytest.mark.parametrize("psf", [SHAKE_PSF, make_gaussian_psf(3)])
def test_sharp_scene_keeps_its_resolution_under_any_blur(psf):
    assert get_reduction(SHARP, psf) == 1


def test_small_subject_in_focus_keeps_the_resolution():
    distance = np.hypot(*(np.indices(SHARP.shape[:2]) - 120))
    subject = data.astronaut()[:240, 100:370] / 255
    assert get_reduction(np.where(distance[..., None] < 30, subject, SOFT)) == 1
