"""What a file declares is honoured: number formats, nulls, masks, scaling, integers and vectors."""

import io

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from astropy.io import fits
from astropy.table import MaskedColumn, Table
from pyarrow import parquet

CLASSES = ["a", "b", "a", "b"]
MASS = [1.5, 2.5, 3.5, 4.5]
nan = np.nan


def sheet(value_format, error, error_format, names=("v", "v_err")):
    book = openpyxl.Workbook()
    book.active.append([*names, "class"])
    for row, (mass, label) in enumerate(zip(MASS, CLASSES, strict=True), 2):
        book.active.append([mass, error, label])
        book.active.cell(row, 1).number_format = value_format
        book.active.cell(row, 2).number_format = error_format
    book.save(out := io.BytesIO())
    return out.getvalue()


@pytest.mark.parametrize(
    ("value_format", "error", "error_format", "std"),
    [
        ("General", 0.05, "0%", 0.075),
        ("0.00", 0.05, "0.0%;[Red]-0.0%", 0.075),
        ("General", 5, '0"%"', 0.075),
        ("General", 5, r"0.0\%", 0.075),
        ("0%", 0.05, "0%", 0.05),
        ('0.0 "g"', 5, '0 "mg"', 0.005),
        ("#,##0.0_)", 0.05, '"±"0.00E+00', 0.05),
    ],
)
def test_number_formats(read, value_format, error, error_format, std):
    data = read(sheet(value_format, error, error_format), errors="{}_err")
    assert data.X.ravel().tolist() == MASS
    assert data.noise.std[0, 0] == pytest.approx(std)


@pytest.mark.parametrize("names", [("v", "v_err (%)"), ("v", "v_rsd"), ("v (%)", "v_err")])
def test_a_percentage_reads_as_in_the_sheet_saved_as_csv(read, names):
    rows = [[*names, "class"], *([m, "5%", label] for m, label in zip(MASS, CLASSES, strict=True))]
    found = [
        read(source, errors=dict([names])) for source in (rows, sheet("0.0", 0.05, "0%", names))
    ]
    np.testing.assert_allclose(found[1].noise.std, found[0].noise.std)


def fits_file(kind, column, **cards):
    label = fits.Column("class", "A1" if kind is fits.TableHDU else "1A", array=CLASSES)
    hdu = kind.from_columns([column, label])
    hdu.writeto(out := io.BytesIO())
    content = out.getvalue()
    # Cards are added afterwards, so that the stored values are exactly those given.
    end = content.index(b"END".ljust(80), 2880)
    added = "".join(str(fits.Card(key, value)) for key, value in cards.items()).encode()
    return content[:end] + added + content[end : 5760 - len(added)] + content[5760:]


@pytest.mark.parametrize(
    ("stored", "cards", "values"),
    [
        (
            [0, -32768, 500, 9],
            {"TNULL1": -32768, "TSCAL1": 0.5, "TZERO1": 20},
            [20, nan, 270, 24.5],
        ),
        ([-32768, 32767, -1, 0], {"TNULL1": 32767, "TZERO1": 32768}, [0, nan, 32767, 32768]),
        ([5, 10, 7, 8], {"TNULL1": 10, "TSCAL1": 2}, [10, nan, 14, 16]),
        ([5, 1, 7, 8], {"TNULL1": 10, "TSCAL1": 2}, [10, 2, 14, 16]),
    ],
)
def test_a_fits_null_is_a_stored_integer(read, stored, cards, values):
    content = fits_file(fits.BinTableHDU, fits.Column("v", "I", array=stored), **cards)
    np.testing.assert_array_equal(read(content, gaps="keep").X[:, 0], values)


def test_a_null_logical(read):
    content = fits_file(fits.BinTableHDU, fits.Column("v", "L", array=[True, True, False, False]))
    data = read(content.replace(b"TaTbFa", b"Ta\0bFa"), gaps="keep")
    np.testing.assert_array_equal(data.X[:, 1], [1, nan, 0, 0])
    assert not any("astropy" in text for text in data.warnings)


@pytest.mark.parametrize("form", ["I4", "F4.0"])
@pytest.mark.parametrize(("text", "cards"), [(b"    ", {}), (b" NaN", {"TNULL1": "NaN"})])
def test_nulls_in_a_fits_ascii_table(read, form, text, cards):
    content = fits_file(fits.TableHDU, fits.Column("v", form, array=[5, 77, 0, 9]), **cards)
    rows = content[5760:].replace(b"  77", text).replace(b" 77.", text)
    np.testing.assert_array_equal(read(content[:5760] + rows, gaps="keep").X[:, 0], [5, nan, 0, 9])


def votable(version, datatype, cells):
    rows = "".join(
        f"<TR><TD>{x}</TD><TD>{y}</TD></TR>" for x, y in zip(cells, CLASSES, strict=True)
    )
    return f"""<?xml version="1.0"?><VOTABLE version="{version}"><RESOURCE><TABLE>
    <FIELD name="v" datatype="{datatype}"/><FIELD name="class" datatype="char" arraysize="*"/>
    <DATA><TABLEDATA>{rows}</TABLEDATA></DATA></TABLE></RESOURCE></VOTABLE>"""


@pytest.mark.parametrize("version", ["1.1", "1.2", "1.3", "1.4"])
def test_an_empty_integer_in_a_votable(read, version):
    data = read(votable(version, "int", [5, "", 0, 9]), gaps="keep")
    np.testing.assert_array_equal(data.X[:, 0], [5, nan, 0, 9])
    assert not any("astropy" in text for text in data.warnings)


def test_a_value_that_astropy_changes_is_warned_of(read):
    assert "'70000' is out of range" in read(votable("1.4", "short", [5, 70000, 0, 9])).warnings[0]


def test_an_ecsv_file_that_writes_null(read):
    head = "# %ECSV 1.0\n# ---\n# datatype:\n# - {name: v, datatype: float32}\n"
    head += "# - {name: class, datatype: string}\nv class\n"
    data = read(head + "0.1 a\nnull b\n0.3 b\n")
    assert (data.X.ravel().tolist(), data.row_numbers.tolist()) == ([0.1, 0.3], [7, 9])


IPAC = """\\catalog = made up
|   v| e_v|  class|
|real|real|   char|
|   m|  cm|       |
| -99|null|   null|
  1.5    4 two one
  -99    4       b
  3.5 null       b
  4.5    4       b
"""


def test_ipac(read, refusal):
    data = read(IPAC, errors="e_{}")
    assert (data.X.ravel().tolist(), data.y.tolist()) == ([1.5, 4.5], ["two one", "b"])
    assert (data.noise.std[0, 0], data.row_numbers.tolist()) == (0.04, [6, 9])
    assert "line 9" in refusal(IPAC.replace("  4.5", "444.5"))


@pytest.mark.parametrize("dtype", ["u2", "u4", "i2", "f4"])
@pytest.mark.parametrize("method", ["data_mask", "null_value"])
@pytest.mark.parametrize("form", ["ascii.ecsv", "fits"])
def test_masks_that_astropy_writes(read, tmp_path, form, method, dtype):
    column = MaskedColumn([5, 6, 0, 9], mask=[0, 1, 0, 0], dtype=dtype)
    Table({"v": column, "class": CLASSES}).write(
        tmp_path / "t", format=form, serialize_method=method
    )
    data = read((tmp_path / "t").read_bytes(), gaps="keep")
    np.testing.assert_array_equal(data.X, [[5], [nan], [0], [9]])


@pytest.mark.parametrize("form", ["ascii.ecsv", "fits", "votable", "parquet"])
def test_vectors(read, tmp_path, form):
    flux = np.arange(8.0).reshape(4, 2) + 0.5
    table = Table({"flux": flux, "flux_err": flux / 2, "class": CLASSES})
    table["flux"].unit, table["flux_err"].unit = "Jy", "mJy"
    table.write(tmp_path / "t", format=form)
    data = read((tmp_path / "t").read_bytes(), errors="{}_err")
    assert (data.feature_names, data.X.tolist()) == (["flux[1]", "flux[2]"], flux.tolist())
    np.testing.assert_allclose(data.noise.std, flux / 2000)


def test_parquet_keeps_long_integers_and_expands_lists(read):
    ids = [None, *(4_300_000_000_000_000_001 + i // 2 for i in range(1, 24))]
    vectors = [[i + 0.5, None if i == 2 else 1.5 * i] if i != 3 else None for i in range(24)]
    columns = {"source": ids, "v": vectors, "tags": [[1] * (i % 3) for i in range(24)]}
    columns |= {"words": [["p", "q"]] * 24, "point": [{"x": 1.5}] * 24}
    parquet.write_table(pa.table(columns | {"class": CLASSES * 6}), out := io.BytesIO())
    data = read(out.getvalue(), groups="source", gaps="keep")
    assert (data.groups.tolist(), data.feature_names) == (list(map(str, ids[1:])), ["v[1]", "v[2]"])
    np.testing.assert_array_equal(data.X[:3], [[1.5, 1.5], [2.5, nan], [nan, nan]])


def test_declared_categories_stay_apart(read):
    head = "@relation r\n@attribute m real\n@attribute c {1,01}\n@data\n"
    assert read(head + "1.5,1\n2.5,01\n").y.tolist() == ["1", "01"]


def test_a_fits_null_in_vectors_of_variable_length(read):
    vectors = [np.array([first, 2]) for first in (5, -7, 0, 9)]
    label = fits.Column("class", "1A", array=CLASSES)
    hdu = fits.BinTableHDU.from_columns([fits.Column("v", "PJ()", null=-7, array=vectors), label])
    hdu.writeto(out := io.BytesIO())
    np.testing.assert_array_equal(read(out.getvalue(), gaps="keep").X[:, 0], [5, nan, 0, 9])


def test_a_value_that_openpyxl_changes_is_warned_of(read):
    assert "In reading the file: Cell B2" in read(sheet("General", 4e9, "yyyy")).warnings[0]
