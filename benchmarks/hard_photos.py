"""Blind restoration of each kind of simulated photograph; the blind search is tuned on these.

python benchmarks/hard_photos.py DIRECTORY_OF_SHARP_PHOTOS [KIND ...]
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import photo_scenes as scenes
from common import measure_time

import unblur

SIMULATORS = {
    "shake": scenes.simulate_shake,
    "soft": scenes.simulate_soft,
    "defocus": scenes.simulate_defocus,
    "night": scenes.simulate_night,
    "roll": scenes.simulate_roll,
    "moving-subject": partial(scenes.simulate_subject, is_moving=True),
    "defocused-subject": partial(scenes.simulate_subject, is_moving=False),
    "sharp": scenes.simulate_sharp,
}

if __name__ == "__main__":
    for kind in sys.argv[2:] or SIMULATORS:
        gains, times = [], []
        for seed, scene in enumerate(scenes.load_scenes(Path(sys.argv[1]))):
            photo, expected, _ = SIMULATORS[kind](scene, np.random.default_rng(seed))
            seconds, result = measure_time(partial(unblur.restore, photo))
            score = partial(scenes.measure_psnr, scene=expected, align="subject" not in kind)
            gains.append(score(result.image) - score(photo))
            times.append(seconds)
        print(f"{kind}: mean gain {np.mean(gains):.2f} dB, worst {min(gains):.2f} dB,", end=" ")
        print(f"median {np.median(times):.1f} s")
