"""What is particular to each format. Whole tables go through each in test_round_trip.py."""

import bz2
import io
import lzma
import socket
import sys
import tarfile
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from astropy import units as u
from astropy.io import fits
from astropy.table import QTable, Table

from perturb import read_table
from perturb.data import table as limits

TEXT = "m,class\n1.5,a\n2.5,b\n3.5,a\n"
VOTABLE = """<?xml version="1.0"?>{}<VOTABLE version="1.4"><RESOURCE><TABLE {}>
<FIELD name="m" datatype="double"/><DATA>{}</DATA></TABLE></RESOURCE></VOTABLE>"""
CDS = f"\n{'-' * 80}\n".join(["Byte-by-byte Description of file: t", "Bytes", "1- 3 F", "1.5 a"])


def saved(table, form):
    out = io.BytesIO()
    table.write(out, format=form)
    return out.getvalue()


def parquet(frame):
    frame.to_parquet(out := io.BytesIO())
    return out.getvalue()


def workbook(rows, merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(out := io.BytesIO())
    return out.getvalue()


def tar(mode, **files):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode=mode) as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return out.getvalue()


def zipped(**files):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return out.getvalue()


STARS = Table({"m": [1.5, 2.5, 3.5], "class": ["a", "b", "a"]})
PACKERS = {
    "bz2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode(), preset=0),
    "tar": lambda text: tar("w", t=text),
    "tar.gz": lambda text: tar("w:gz", t=text, README="Read me"),
    "zip": lambda text: zipped(t=text),
    "utf-16": lambda text: text.encode("utf-16"),
}


@pytest.mark.parametrize("form", PACKERS)
def test_packed_files_and_their_size_limit(read, refusal, monkeypatch, form):
    assert read(PACKERS[form](TEXT)).X.ravel().tolist() == [1.5, 2.5, 3.5]
    monkeypatch.setattr(limits, "MAX_BYTES", 2**16)
    assert "MiB unpacked" in refusal(PACKERS[form](TEXT * 5000))


def test_sizes_are_checked_before_a_library_unpacks_them(refusal, monkeypatch):
    many = pd.DataFrame({"m": np.zeros(1_000_001, dtype=np.int8)})
    monkeypatch.setattr("pyarrow.parquet.ParquetFile", None)
    assert "1,000,000 rows" in refusal(parquet(many))
    claimed = saved(STARS, "fits").replace(
        b"NAXIS2  =" + b"3".rjust(21), b"NAXIS2  =" + b"2000000".rjust(21)
    )
    assert "1,000,000 rows" in refusal(claimed)
    assert "1,000,000 rows" in refusal(VOTABLE.format("", 'nrows="2000000"', "<TABLEDATA/>"))
    with pytest.raises(ValueError, match="1,000,000 rows"):
        read_table(many)


def test_a_votable_never_reaches_outside_itself(refusal, monkeypatch, tmp_path):
    monkeypatch.setattr(socket, "socket", None)
    link = f'<BINARY><STREAM href="{(tmp_path / "rows").as_uri()}"/></BINARY>'
    assert "never followed" in refusal(VOTABLE.format("", "", link))
    assert "entities" in refusal(VOTABLE.format('<!DOCTYPE V [<!ENTITY a "b">]>', "", ""))


@pytest.mark.parametrize(
    ("content", "form", "extra"),
    [
        (lambda: saved(STARS, "fits"), "FITS", "astro"),
        (lambda: saved(STARS, "votable"), "VOTable", "astro"),
        (lambda: CDS, "CDS", "astro"),
        (lambda: parquet(STARS.to_pandas()), "Parquet", "parquet"),
    ],
)
def test_a_missing_extra_and_a_damaged_file_are_named(refusal, monkeypatch, content, form, extra):
    content = content()
    damaged = content[: 5770 if form == "FITS" else -40 if form != "CDS" else None]
    assert f"{form} file is damaged" in refusal(damaged)
    for module in ("astropy.io.fits", "astropy.io.votable", "astropy.io.ascii", "pyarrow.parquet"):
        monkeypatch.setitem(sys.modules, module, None)
    message = refusal(content)
    assert form in message and f"pip install 'kernel-perturb[{extra}]'" in message


@pytest.mark.parametrize(
    ("content", "form"),
    [
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "xls"),
        (b"\x89HDF\r\n", "HDF5"),
        (zipped(**{"mimetype": "", "content.xml": ""}), "ods"),
    ],
    ids=["xls", "HDF5", "ods"],
)
def test_other_formats_are_named(refusal, content, form):
    assert form in refusal(content)


def test_one_of_several_tables_is_chosen(read, refusal):
    other = Table({"m": [7.5, 8.5], "class": ["a", "b"]})
    units = [fits.BinTableHDU(table, name=name) for name, table in (("A", STARS), ("B", other))]
    fits.HDUList([fits.PrimaryHDU(), *units]).writeto(out := io.BytesIO())
    second = "v,w,class\n7.5,1.5,a\n8.5,2.5,b\n9.5,0.5,b\n"
    for content, name in [
        (out.getvalue(), "B"),
        (zipped(A=TEXT, B=second), "B"),
        (f"#Table\tA:\n{TEXT}\n#Table\tB:\n{second}", "B"),
        (f"{TEXT}4.5,b\n\n{second}", "2"),
    ]:
        assert "holds 2 tables" in refusal(content)
        assert read(content, sheet=1).X[0, 0] == 1.5
        assert read(content, sheet=name).X[0, 0] == 7.5


def test_settings_above_a_table_are_no_second_table(read):
    text = "setting,value\nkV,40\nmA,2\ntime,30\n\nm,f,class\n" + "1.5,2,a\n2.5,3,b\n" * 4
    assert read(text).feature_names == ["m", "f"]


def test_a_data_frame_keeps_its_types():
    frame = pd.DataFrame(
        {
            "count": pd.array([3, None, 9, 4], dtype="Int64"),
            "seen": pd.date_range("2024-01-05", periods=4),
            "batch": pd.Categorical([1, 2, 1, 2]),
            "mixed": [1.5, "<0.5", 2.5, None],
            "class": pd.Categorical(["NA", "EU", "NA", "EU"]),
        },
        index=pd.Index([2**60 + k for k in (1, 2, 3, 4)], name="star"),
    )
    data = read_table(frame, gaps="keep")
    assert data.feature_names == ["count", "batch=1", "batch=2", "mixed"]
    assert (data.y.tolist(), data.ids[0]) == (["NA", "EU", "NA", "EU"], str(2**60 + 1))
    assert data.upper_limits[1, 3] == 0.5


def test_quantities_and_vectors():
    flux = np.arange(6.0).reshape(3, 2) + 0.5
    table = QTable({"flux": flux * u.Jy, "flux_err": flux * u.mJy, "class": STARS["class"]})
    data = read_table(table, errors="{}_err")
    assert data.feature_names == ["flux[1]", "flux[2]"]
    np.testing.assert_allclose(data.noise.std, flux / 1000)


def test_arff_as_weka_reads_it(read):
    data = read(r"""@relation r
@attribute 'mother\'s age' numeric
@attribute code string
@attribute seen date "yyyyMMdd"
@attribute answer {no, 'yes', 'a, b'}
@attribute region {EU, NA}
@data
31, 7.5, 20240105, 'yes', NA % don't
42, 8.5, 20240106, "yes", EU, {5}
{0 53, 1 '9.5', 2 20240107, 3 'a, b', 4 NA}
{1 '3.5', 2 20240108} {2}
?, 2.5, 20240109, no, EU
""")
    assert data.feature_names == ["mother's age", "answer=a, b", "answer=no", "answer=yes"]
    assert data.X.tolist() == [[31, 0, 0, 1], [42, 0, 0, 1], [53, 1, 0, 0], [0, 0, 1, 0]]
    assert data.y.tolist() == ["NA", "EU", "NA", "EU"]
    assert "weights of 2 rows" in data.warnings[0]


def test_libsvm_is_told_from_times(read):
    assert read("1\n-1\n" * 3 + "1 2:0.5\n").X.shape == (7, 2)
    rows = "".join(f"2024-01-0{i} 12:30,{i}.5,{i % 2}\n" for i in range(1, 7))
    assert (
        read(rows).feature_names
        == read("when,column 2,label\n" + rows).feature_names
        == ["column 2"]
    )


def test_formulas_with_no_saved_values_are_refused(read, refusal):
    content = workbook(
        [["m", "m_err", "class"], *([i + 0.5, "=A2/9", "ab"[i % 2]] for i in range(4))]
    )
    assert "'m_err' holds formulas with no saved values" in refusal(content, errors="{}_err")
    assert "'m_err'. To use them, open the workbook" in read(content).warnings[0]


def test_merged_cells_fill_their_rows(read):
    rows = [
        ["class", "m"],
        [None, "kg"],
        *(["ab"[i // 4], i + 0.5] for i in range(8)),
        ["b", "#SPILL!"],
    ]
    data = read(workbook(rows, merged=["A1:A2", "A3:A6", "A7:A10"]))
    assert data.y.tolist() == list("aaaabbbb")


@pytest.mark.parametrize("option", ["features", "label", "id"])
def test_a_column_of_lists_is_refused_in_any_role(option):
    frame = STARS.to_pandas().assign(tags=[[1], [], [2, 3]])
    with pytest.raises(ValueError, match="'tags' holds lists or objects"):
        read_table(frame, **{option: "tags"})


def test_flags_with_no_saved_values_are_refused(refusal):
    rows = [["l_m", "m", "class"], *(["=B2<1", i + 0.5, "ab"[i % 2]] for i in range(4))]
    assert "'l_m' holds formulas with no saved values" in refusal(workbook(rows), limits="l_{}")
