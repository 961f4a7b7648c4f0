import pytest

from unblur.core.options import RestoreOptions
from unblur.session.controls import make_options, parse_number

VALUES = {"family": "Camera shake", "method": "auto", "smooth": 1.0, "detail": 0.5}
VALUES |= {"uncertainty": True, "noise": "", "gamma": "2,2", "seed": "7"}


def test_make_options_omits_the_controls_that_do_not_apply():
    assert make_options(VALUES, None) == RestoreOptions(
        blur="shake", detail=0.5, uncertainty=True, gamma=2.2, seed=7
    )
    assert make_options(VALUES | {"method": "wiener"}, "disk:2") == RestoreOptions(
        psf="disk:2", method="wiener", gamma=2.2, seed=7
    )


@pytest.mark.parametrize(
    ("text", "expected"), [(" ", None), (None, None), (" 2.5 ", 2.5), ("0,005", 0.005), ("0", 0)]
)
def test_parse_number_accepts_typed_numbers(text, expected):
    assert parse_number("noise", text) == expected


@pytest.mark.parametrize("text", ["1,000", "3 px", "nan", "1,2,3"])
def test_parse_number_names_the_invalid_text(text):
    with pytest.raises(ValueError, match=f"noise must be .* not '{text}'"):
        parse_number("noise", text)
