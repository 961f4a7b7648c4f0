import json

import numpy as np
import pytest

from unblur.io.maps import write_psf
from unblur.io.registry import read_plane

EXPECTED = [[0, 0.5, 1], [2, 4.25, 0]]
POINTS = [(x, y, value) for y, row in enumerate(EXPECTED) for x, value in enumerate(row)]
EXPORTS = {
    "R write.csv": '"","V1","V2","V3"\n"1",0,0.5,1\n"2",2,4.25,0\n',
    "R write.csv2": '"";"V1";"V2";"V3"\n"1";0;0,5;1\n"2";2;4,25;0\n',
    "R write.table": '"V1" "V2" "V3"\n"1" 0 0.5 1\n"2" 2 4.25 0\n',
    "R write.table, tabs": "V1\tV2\tV3\n1\t0\t0.5\t1\n2\t2\t4.25\t0\n",
    "R print": "     [,1] [,2] [,3]\n[1,]    0 0.50    1\n[2,]    2 4.25    0\n",
    "ImageJ csv": " ,X0,X1,X2\n1,0,0.5,1\n2,2,4.25,0\n",
    "ImageJ tabs": " \tX0\tX1\tX2\n1\t0\t0.5\t1\n2\t2\t4.25\t0\n",
    "ImageJ labels": " ,Label,X0,X1,X2\n1,Y0,0,0.5,1\n2,Y1,2,4.25,0\n",
    "remarks": ",V1,V2,V3,Remarks\n1,0,0.5,1,checked\n2,2,4.25,0,checked\n",
    "pandas": ",0,1,2\n0,0,0.5,1\n1,2,4.25,0\n",
    "pandas, named columns": ",a,b,c\n0,0,0.5,1\n1,2,4.25,0\n",
    "pandas, named index": "row,a,b,c\n0,0,0.5,1\n1,2,4.25,0\n",
    "pandas, named index and numbers": "y,0,1,2\n0,0,0.5,1\n1,2,4.25,0\n",
    "pandas print": "   0     1  2\n0  0  0.50  1\n1  2  4.25  0\n",
    "pivot table": ",-1,0,1\n-0.5,0,0.5,1\n0.5,2,4.25,0\n",
    "nested list": str(EXPECTED),
    "nested tuple": "psf = ((0, 0.5, 1), (2, 4.25, 0))",
    "NumPy scalars": str([list(row) for row in np.array(EXPECTED)]),
    "NumPy repr": repr(np.array(EXPECTED, np.float32)),
    "NumPy print, wrapped": "[[0.   0.5\n  1.  ]\n [2.   4.25\n  0.  ]]",
    "JSON": json.dumps({"psf": EXPECTED}, indent=2),
    "braces": "{0,0.5,1},\n{2,4.25,0}",
    "Mathematica": "{{0, 1/2, 1}, {2, 17/4, 0}}",
    "C": "// 2 rows\nfloat psf[2][3] = {\n  {0.f, 0.5f, 1.f},\n  {2.f, 4.25f, 0.f},\n};",
    "C, flat": "float psf[6] = {\n  0, 0.5, 1,\n  2, 4.25, 0\n};",
    "MATLAB": "h = [0 0.5 1; 2 4.25 0];",
    "MATLAB, commas": "[0, 0.5, 1;\n 2, 4.25, 0]",
    "x y value": "x y value\n" + "".join(f"{x} {y} {v}\n" for x, y, v in POINTS),
    "row, column": "row,col,w\n" + "".join(f"{y + 1},{x + 1},{v}\n" for x, y, v in POINTS[::-1]),
    "commented header": "# x y I\n" + "".join(f"{x / 10} {y / 10} {v}\n" for x, y, v in POINTS),
    "units": "I,X (px),Y (px)\n" + "".join(f"{v},{x},{y}\n" for x, y, v in POINTS),
    "indexed points": ",x,y,z\n" + "".join(f"{3 * y + x},{x},{y},{v}\n" for x, y, v in POINTS),
}


@pytest.fixture
def read_text(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "psf.CSV").write_bytes(text.encode(encoding))
        return read_plane(tmp_path / "psf.CSV").tolist()

    return read


@pytest.mark.parametrize(
    "text",
    [
        "0,0.5,1\n2,4.25,0\n",
        "0, 0.5, 1\r\n2, 4.25, 0",
        "  0   0.5  1\n  2  4.25  0\n\n",
        "0\t0,5\t1\n2\t4,25\t0\n",
        "sep=;\n0;0,5;1\n2;4,25;0\n;;\n",
        "0 0,5 1\n2 4,25 0\n",
        '"0","0,5","1"\n"2","4,25","0"\n',
        "Bead 3 of 2024,,\n,,\nA,B,C\n0,0.5,1\n2,4.25,0\nmeasured twice,,\n",
        "Measured PSF\n0 0.5 1\n2 4.25 0\n",
        ",,,,\n,0,0.5,1,\n,2,4.25,0,\n",
        "# a PSF\n[[0, 1/2, 1],\n [2, 4.25E+00, 0]]\n",
        "0%,50%,100%\n200%,425%,0%\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_table_reads_delimited_text(read_text, text, encoding):
    assert read_text(text, encoding) == EXPECTED


@pytest.mark.parametrize("name", EXPORTS)
def test_table_reads_exports_without_labels(read_text, name):
    assert read_text(EXPORTS[name]) == EXPECTED


@pytest.mark.parametrize(
    "expected",
    [[[1, 2, 3], [2, 4, 6], [3, 6, 9]], [[1, 2, 1], [2, 4, 2], [1, 2, 1]], [[1, 2, 3]], [[1], [2]]],
)
@pytest.mark.parametrize("title", ["", "My PSF\n"])
def test_table_keeps_values_that_resemble_indices(read_text, expected, title):
    assert read_text(title + "\n".join(" ".join(map(str, row)) for row in expected)) == expected


def test_table_centres_signed_coordinates_on_zero(read_text):
    assert read_text("x,y,value\n-1,0,1\n0,0,5\n1,0,3\n2,0,2\n") == [[0, 1, 5, 3, 2]]


@pytest.mark.parametrize("shape", [(3, 4), (4, 3), (5, 3), (1, 3)])
def test_table_reads_back_written_values(tmp_path, shape):
    expected = np.add.outer(np.arange(shape[0]), [0, 1, 2, 1 / 3][: shape[1]]) * 1.0
    write_psf(tmp_path / "psf.txt", expected)
    actual = read_plane(tmp_path / "psf.txt")
    np.testing.assert_allclose(actual / actual.sum(), expected / expected.sum(), rtol=1e-15)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,2,3\n4,5\n", "line 2: a value is missing"),
        ("[[1, 2, 3],\n[4, 5]]", "line 2: a value is missing"),
        (",7,1\n3,4,5\n2,2,2\n", "line 1: a value is missing"),
        ("1,2,4\n4,x,6\n", "line 2: 'x' is not a number"),
        ("12;1,234\n7;9\n", "decimals or thousands"),
        ("0,1,2\n1,1,1\n1,1,1\n1,1,1\n", "header"),
        ("0,1,2\n0.1,0.2,0.1\n0.1,0.2,0.1\n", "header"),
        ("1,5,5,5\n2,5,9,5\n3,5,5,5\n", "row numbers"),
        ("#DIV/0!,2,3\n4,5,6\n", "line 1: '#DIV/0!' is not a number"),
        (",Unnamed: 0,0,1,2\n0,0,0,0.5,1\n1,1,2,4.25,0\n", "line 1"),
        ("0,1,2\n1,7,7\n2,7,7\n", "header"),
        ("V1,V2,V3\n7,5,\n4,5,\n", "line 2: a value is missing"),
        ("V2,V1,\n7,5,1\n4,5,2\n", "last column"),
        ("only words\n", "no numbers"),
        ("[[[1, 2], [3, 4]], [[5, 6], [7, 8]]]", "one 2-D array"),
        (repr(np.ones((40, 40))), r"'\.\.\.'|one 2-D array"),
        ("0 0 1\n1 0 2\n0 1 3\n1 1 4\n", "add the header 'x y value'"),
        ("x y value\n0 0 1\n1 0 2\n0 1 3\n", "regular grid"),
        ("x y z value\n0 0 0 1\n1 0 0 2\n0 1 0 3\n1 1 0 4\n", "3 columns"),
    ],
)
def test_table_error_names_cause(read_text, text, cause):
    with pytest.raises(ValueError, match=cause):
        read_text(text)
