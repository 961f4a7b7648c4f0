"""Every ``sh`` and ``python`` example in the manual runs, on small generated files."""

import re
import shlex
from contextlib import ExitStack
from pathlib import Path

import dask.array as da
import distributed
import numpy as np
import pytest
import tifffile
from astropy.io import fits
from camera_files import sample_mosaic, write_dng
from microscope_files import write_czi
from PIL import Image
from scenes import SHAKE_PSF, apply_blur, load_photo, save_blurred_photo, to_uint8

from unblur.priors import dncnn
from unblur.simulation import samples

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [
    pytest.param(*block, id=f"{page.stem}-{n}")
    for page in PAGES
    for n, block in enumerate(
        re.findall(r"```(sh|python)\n(.*?)```", page.read_text("utf-8"), re.S)
    )
]


@pytest.fixture
def example_files(tmp_path, monkeypatch):
    photo = to_uint8(apply_blur(load_photo(140))[0])[:102]
    monkeypatch.setattr(dncnn, "WEIGHTS_URL", (tmp_path / "absent.pth").as_uri())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(samples, "make_shaken_sample", lambda: (photo[:64, :64], SHAKE_PSF))
    Image.fromarray(photo).save("photo.jpg")
    for name in ("burst/a.jpg", "frames/a.tif"):
        save_blurred_photo(tmp_path / name)
    Path("sharp").mkdir()
    Image.fromarray(to_uint8(load_photo(64))).save("sharp/a.png")
    mask = Image.new("L", Image.open("photo.jpg").size)
    mask.paste(255, (40, 40, 52, 52))
    mask.save("holes.png")
    cube = np.stack([np.uint16(900 * apply_blur(load_photo(64, grey=True))[0].clip(0))] * 3)
    tifffile.imwrite("bead.tif", np.uint16(np.pad(SHAKE_PSF, 4) * 20000 + 100))
    tifffile.imwrite("cells.tif", cube, imagej=True, metadata={"axes": "CYX"})
    fits.writeto("bands.fits", cube)
    fits.writeto("field.fits", cube[0])
    fits.writeto("psf.fits", SHAKE_PSF)
    fits.writeto("band-psfs.fits", np.stack([SHAKE_PSF] * 3))
    da.from_array(cube[0], 32).to_zarr("mosaic.zarr")
    write_dng("photo.dng", sample_mosaic(np.ones((48, 48, 3)) * np.linspace(0, 1, 48)[:, None]))
    squared_radii = np.square(np.mgrid[-4:5, -12:12, -12:12]).sum(0)
    stack = np.uint16(np.random.default_rng(0).poisson(20 + 2000 * np.exp(-squared_radii / 4)))
    for name in ("stack.tif", "beads.tif"):
        tifffile.imwrite(name, stack)
    write_czi(Path("stack.czi"), [np.stack([stack] * 2)])


def read_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.usefixtures("example_files", "small_training")
@pytest.mark.parametrize(("language", "code"), EXAMPLES)
def test_example_runs(command, language, code):
    if language == "python":
        exec(code, {})
        return
    input_contents = set(read_files().values())
    with ExitStack() as stack:
        if "--scheduler" in code:
            options = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
            cluster = distributed.LocalCluster(n_workers=1, processes=False, **options)
            code = code.replace(
                "tcp://127.0.0.1:8786", stack.enter_context(cluster).scheduler_address
            )
        for line in re.sub(r"--minutes \d+", "--minutes 0.01 --batch 1", code).splitlines():
            program, *arguments = shlex.split(line, comments=True)
            before = read_files()
            status, _, errors = command(*arguments)
            assert (program, status) == ("unblur", 0), errors
            after = read_files()
            assert {path: after.get(path) for path in before} == before, "an input changed"
            written = [after[path] for path in after.keys() - before.keys()]
            assert written, f"{line} wrote nothing"
            assert all(written)
            assert not set(written) & input_contents, f"{line} copied an input"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text("utf-8")):
        assert (page.parent / target).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"\W+", "-", heading.lower()) for heading in headings]
