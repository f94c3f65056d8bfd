import gzip
import io
import zipfile
from functools import partial

import numpy as np
import openpyxl
import pandas as pd
import pytest

from perturb import read_table
from perturb.data import table as limits

ROWS = "1.5,20,a\n2.5,35,b\n3.5,10,a\n4.5,55,b\n"
X = [[1.5, 20], [2.5, 35], [3.5, 10], [4.5, 55]]


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("m,f,class\nkg,Jy,\n" + ROWS, "units or rules under the header: 2"),
        ("size,size,\nm,f,class\n" + ROWS, "above the table: 1"),
        ("Runs:,4,\nm,f,class\n" + ROWS, "above the table: 1"),
        ("Stars, run two, night one\nm,f,class\n" + ROWS, "above the table: 1"),
        ("Stars, run two, night one\n\nm,f,kind\n" + ROWS, "above the table: 1"),
        ("x,y,label\n" + ROWS, "The label is 'label'"),
        (
            "".join(f"run {r[0]} of 5 at 9 h\t{r}\n" for r in ROWS.replace(",", "\t").splitlines()),
            "tab-",
        ),
        ("sep=,\nm,f,class\n" + ROWS, "above the table: 1"),
        (
            "m,f,class\n" + ROWS + "Total,120,\nFrom a balance\n",
            "summaries, called 'Total': 6. Skipped 1 line of remarks",
        ),
        ("m,f,class\n" + ROWS[:18] + "m,f,class\n" + ROWS[18:], "repeating the header: 4"),
        ("m,f,class\n#9.5,1,a\n" + ROWS, "comments among the rows: 2"),
        ("m,f,class\n#N/A,1,a\n" + ROWS, "Dropped 1 row"),
        ("id,m,f,class\n" + "".join(f"#{i},{r}\n" for i, r in enumerate(ROWS.split())), "'id'"),
        ("m,f,class\n" + "".join(f"{i},{r}\n" for i, r in enumerate(ROWS.split())), "index"),
        ("400,450,kind\n" + ROWS, "header on line 1"),
        (",,a\n" + ROWS, "Dropped 1 row"),
        ("m,m,class\n" + ROWS, "'m (column 2)'"),
        ("m,f,class\n" + ROWS + "Mean,3,30\nSD,1.3,20\n", "summaries, called 'Mean', 'SD': 6 to 7"),
        ("m,f,class\n" + ROWS + "(4 rows)\n\x1a", "below the table: 6."),
    ],
)
def test_lines_that_are_not_rows_are_skipped_and_noted(read, text, note):
    data = read(text)
    assert data.X.tolist() == X
    assert note in " ".join(data.notes)


def test_row_numbers_count_the_lines_inside_a_quoted_cell(read):
    data = read('m,note,class\n1.5,"one\n# two",a\n2.5,x,b\n\n3.5,y,a\n4.5,z,b\n')
    assert data.row_numbers.tolist() == [2, 4, 6, 7]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rows"),
        ("m,f,class\n", "no rows"),
        ("some prose\nand more prose\n", "--separator"),
        ("m,f,class\n" + ROWS + "5,5,10,a\n", "line 6 has 4 cells"),
        ("m,f,class\n" + ROWS + "5.5,1", "line 6 has 2 cells"),
        ("m,class\n" + ROWS, "has 2 names"),
        ('m,f,class\n0.5,1,"a\n' + ROWS, "line 2 cannot be cut"),
        ("m,f,class\n" + ROWS + "~0.1,5,a\n", "'~0.1' in row 6"),
        ("m,f,class\n" + ROWS + "inf,5,a\n", "'inf' in row 6"),
        ("m,f,class\n" + ROWS + "1_0,5,a\n", "'1_0' in row 6"),
        ("m,class\n~0.1,a\n1.5,a\n2.5,b\n3.5,b\n", "'~0.1' in row 2"),
        ("m,f,class\n" + ROWS + "1e200,5,a\n", "'1e200' in row 6, past the limit"),
        (
            "m;class\n1,5;a\n2.5;b\n",
            "'2.5' in row 3, which is not a finite number",
        ),
        ("@relation r\n@attribute m real\n@attribute c {a,b}\n@data\n1,a\n1,2,b", "line 6"),
        ("@relation r\n@attribute m real\n@data\n{1 1}", "line 4 is no sparse row"),
        ("1 1:0.5\n-1 2:1 1:1\n", "LIBSVM"),
        (gzip.compress(ROWS.encode(), mtime=0)[:-9], "damaged"),
        (b"PK\x03\x04 and nothing else", "xlsx"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(refusal, text, cause):
    assert cause in refusal(text)


@pytest.mark.parametrize("header", ["", "site,m,kind\n"])
def test_a_first_row_with_no_numbers_is_not_the_header(read, header):
    data = read(header + "N,NA,a\n" + "N,1.5,a\nS,2.5,b\n" * 3, label=3 if not header else "kind")
    assert data.row_numbers[0] == 2 + bool(header)
    assert "Dropped 1 row with a missing value (a: 1)" in " ".join(data.notes)


def test_numbers_in_no_order_name_the_columns_if_the_label_is_among_them(read, refusal):
    text = "7157,672,1956,type\n" + "1.5,2,3.5,a\n2.5,7,1.5,b\n" * 10
    assert "line 1 could be the header or a row" in refusal(text)
    assert read(text, label="type").feature_names == ["7157", "672", "1956"]
    assert len(read(text, header=0, label=4).y) == 21


def test_names_and_classes_that_look_like_comments_and_gaps(read):
    data = read("# of rods,f,class\n" + ROWS.replace("a", "Na"))
    assert (data.feature_names[0], data.y[0]) == ("# of rods", "Na")


def test_a_last_row_of_the_class_average_is_kept(read):
    assert len(read("class,m\naverage,1.5\nhigh,2.5\nhigh,3.5\naverage,4.5\n").y) == 4


def test_a_last_row_called_like_a_statistic_is_kept(read):
    assert len(read("name,m,class\nAl,1.5,a\nBo,2.5,b\nCy,3.5,a\nMax,4.5,b\n").y) == 4


def test_a_comment_after_an_arff_row_is_no_part_of_its_class(read):
    text = "@relation r\n@attribute m real\n@attribute c {a,'b % c'}\n@data\n1,a % odd\n2,'b % c'"
    assert read(text).y.tolist() == ["a", "b % c"]


@pytest.mark.parametrize("decimal", [None, ","])
def test_stored_numbers_ignore_the_decimal_mark_of_typed_ones(read, decimal):
    book = openpyxl.Workbook()
    for row in [["m", "f", "class"], [1.234, "2,5", "a"], [5.678, 3.125, "b"]]:
        book.active.append(row)
    book.save(out := io.BytesIO())
    assert read(out.getvalue(), decimal=decimal).X.tolist() == [[1.234, 2.5], [5.678, 3.125]]


def test_two_possible_headers_need_the_option(read, refusal):
    text = "p,q,r\nm,f,kind\n" + ROWS
    assert "lines 1, 2 could each be the header" in refusal(text)
    assert read(text, label="kind").feature_names == ["m", "f"]
    assert read(text, header=2).feature_names == ["m", "f"]
    assert read(ROWS, header=1).X.tolist() == X[1:]
    assert read("0,1,2\n1.5,2.5,2\n2.5,1.5,1\n3.5,1.5,1\n", header=0).X[0].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("cells", "as_point", "as_comma"),
    [
        (["1,234", "2,500"], [1234, 2500], [1.234, 2.5]),
        (["1.234", "2.500"], [1.234, 2.5], [1234, 2500]),
    ],
)
def test_a_mark_that_could_be_either_needs_the_option(read, refusal, cells, as_point, as_comma):
    text = f"m;class\n{cells[0]};a\n{cells[1]};b\n"
    assert "--decimal" in refusal(text)
    assert read(text, decimal=".").X.ravel().tolist() == as_point
    assert read(text, decimal=",").X.ravel().tolist() == as_comma


@pytest.mark.parametrize("cell", ["-1,234.5", "-1.234,5", "-1\u00a0234,5", "−1234.5", "-1,2345E3"])
def test_number_styles(read, cell):
    assert read(f"m;class\n{cell};a\n7;b\n").X.ravel().tolist() == [-1234.5, 7]


def test_any_separator_can_be_given(read):
    assert read(ROWS.replace(",", "~"), separator="~").X.tolist() == X
    assert read(ROWS.replace(",", "\t \t"), separator="space").X.tolist() == X


@pytest.mark.parametrize("name", ["µ", "T (°C)", "Größe ± 1", "2σ", "−", "セトサ"])
@pytest.mark.parametrize("encoding", ["UTF-8", "UTF-16", "cp1252"])
def test_the_usual_encodings_need_no_option(read, encoding, name):
    name = "x " + name.encode(encoding, "ignore").decode(encoding) + " y"
    data = read((f"{name},f,class\n" + ROWS).encode(encoding))
    assert data.feature_names == [" ".join(name.split()), "f"]
    assert name.isascii() or f"encoding is {encoding}." in " ".join(data.notes)


def test_other_encodings_are_named(read, refusal):
    content = ("µ,f,class\n" + ROWS).encode("utf-16-le")
    assert "--encoding" in refusal(content)
    assert read(content, encoding="utf-16-le").feature_names == ["µ", "f"]
    assert "is no encoding" in refusal(content, encoding="klingon")
    assert "line 1 is not utf-8" in refusal(content, encoding="utf-8")


def blocks(name, summaries):
    """Three samples measured four times, each followed by summaries. Returns text and values."""
    X = np.random.default_rng(0).normal(50, 5, (3, 4, 2)).round(1)
    lines = ["sample,Rb,Sr"]
    for block, sample in zip(X, "pqr", strict=True):
        lines += [f"{name.format(sample, k)},{a},{b}" for k, (a, b) in enumerate(block)]
        for text, function in summaries:
            lines.append("{},{:.1f},{:.1f}".format(text.format(sample), *function(block, axis=0)))
    return "\n".join(lines), X.reshape(-1, 2)


@pytest.mark.parametrize("name", ["ash {} - {}", "ash {}"])
@pytest.mark.parametrize(
    "summaries",
    [
        [("AVE", np.mean), ("STDEV", np.std)],
        [("Mean (n=4)", np.mean), ("2SD", np.std), ("min", np.min)],
        [("{} average", np.mean)],
        [("Subtotal", np.sum)],
    ],
)
def test_summaries_among_the_rows(read, name, summaries):
    text, X = blocks(name, summaries)
    data = read(text, target="Rb", drop="sample")
    np.testing.assert_array_equal(np.c_[data.y, data.X], X)
    assert f"Skipped {3 * len(summaries)} lines of totals, means" in " ".join(data.notes)


def test_a_name_that_only_sounds_like_a_summary_is_a_row(read):
    text, _ = blocks("ash {} - {}", [("Mean Creek {}", lambda rows, axis: rows[0] + 9)])
    assert len(read(text, target="Rb").y) == 15
    text, _ = blocks("SD-{1}{0}", [("Mean", np.mean)])
    assert len(read(text, target="Rb").y) == 12


def test_a_remark_or_a_grade_called_average_is_a_row(read, table):
    assert len(read(table(note=lambda i: "average" if i in (9, 39) else "")).y) == 40
    assert len(read(table(grade=lambda i: ["low", "average", "max"][i // 2 % 3])).y) == 40


@pytest.mark.parametrize(
    ("top", "options"),
    [("Samples", {"label": "Groups"}), ("Samples", {}), ("", {"label": "groups"}), (None, {})],
)
def test_samples_in_columns(read, top, options):
    X = np.random.default_rng(0).normal(50, 5, (6, 9)).round(1)
    rows = [[top, *(f"S{i}" for i in range(6))], ["Groups", *"aaabbb"]][top is None :]
    rows += [[f"c{j}" if top else 100.5 + j, *values] for j, values in enumerate(X.T)]
    data = read(rows, **options)
    np.testing.assert_array_equal(data.X, X)
    assert (data.y.tolist(), data.row_numbers[0]) == (list("aaabbb"), 2)
    assert "samples are in columns" in " ".join(data.notes)


def test_a_row_called_like_a_label_does_not_transpose_a_table_that_has_one(read):
    rows = [[name, 1, 1, 2, 1, 1, "ab"[i % 2]] for i, name in enumerate(["Treatment", *"pqr"])]
    assert read([["name", *"uvwxz", "class"], *rows]).X.shape == (4, 5)


def test_a_target_among_variables_in_rows(read):
    rows = [["", *"pqrs"], ["age", 1.5, 2.5, 3.5, 9], ["m", 5.5, 6, 7, 2], ["f", 2.5, 7, 1, 3]]
    assert read(rows, target="age").y.tolist() == [1.5, 2.5, 3.5, 9]


def test_a_long_header_behind_a_comment_mark(read):
    head = "#Made up.\n# id (and prefix); mass of the salt; heat (kJ/mol); kind; some notes.\n"
    rows = "".join(
        f"c{i}; {row.replace(',', '; ')}; Default.\n" for i, row in enumerate(ROWS.split())
    )
    assert read(head + rows).feature_names == ["mass of the salt", "heat (kJ/mol)"]


def test_two_sheets_of_numbers_need_the_option(read, refusal):
    book = openpyxl.Workbook()
    for scale, page in [(1, book.active), (2, book.create_sheet("later"))]:
        for i in range(4):
            page.append([scale * (i + 0.5), "ab"[i % 2]])
    book.save(out := io.BytesIO())
    assert "--sheet" in refusal(out.getvalue())
    assert "did you mean 'later'" in refusal(out.getvalue(), sheet="latr")
    assert read(out.getvalue(), sheet="later").X.ravel().tolist() == [1, 3, 5, 7]


def test_unpacked_size_is_limited(refusal, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 2**20)
    text = b"1.5,a\n" * 200_000
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", text)
    for content in (text, gzip.compress(text, mtime=0), out.getvalue()):
        assert "limit of 1 MiB" in refusal(content)


def test_shape_is_limited(refusal):
    assert "1,000,000 rows" in refusal("1,a\n" * 1_000_002)
    assert "50,000 columns" in refusal(("1," * 50_001 + "a\n") * 2)
    assert "characters" in refusal("1," * 3_000_000)
    assert "50,000 columns" in refusal("1 1:1\n-1 2000000000:1\n")
    assert "50,000 columns" in refusal("1 1:1\n-1 99999999999999999999999:1\n")
    assert "20,000,000 cells" in refusal("1 1:1\n-1 40000:1\n" * 300)


def test_a_long_table_is_within_the_limits(read):
    assert read("m,class\n" + "1.5,a\n2.5,b\n" * 30_000).X.shape == (60_000, 1)


@pytest.mark.parametrize("mark", ["# ", ""])
def test_a_sentence_is_never_the_header(read, mark):
    prose, rows = f"{mark}sorted for class\n", ROWS.replace(",", " ")
    assert read(f"{prose}{mark}m f kind\n{rows}").feature_names == ["m", "f"]
    assert read(prose + rows).feature_names == ["column 1", "column 2"]


def test_prose_is_told_from_names(read):
    assert read("per amp kind\n" + ROWS.replace(",", " ")).feature_names == ["per", "amp"]
    assert read("mass of bird,length of wing,kind\n" + ROWS).feature_names[0] == "mass of bird"
    assert read("Weighed in May, by the lab, for each site\n" + ROWS).label_name == "column 3"


def test_the_lines_that_pandas_describes_a_table_with_are_summaries(read):
    X = np.random.default_rng(0).normal(50, 5, (12, 2)).round(1)
    frame = pd.DataFrame(X, [f"S{i}" for i in range(12)], ["Rb", "Sr"])
    assert len(read(pd.concat([frame, frame.describe()]).to_csv(), target="Rb").y) == 12
    assert len(read(frame.to_csv() + "Std. Dev.,5.1,4.9\n", target="Rb").y) == 12


def test_a_summary_named_in_a_late_column_must_be_the_mean_of_its_rows(read):
    rows = [["Rb", "Sr", "Zr", "name"], *([i + 0.5, i * i, 7.5 - i, f"S{i}"] for i in range(9))]
    assert len(read([*rows, [4.5, 22.67, 3.5, "Mean"]], target="Rb").y) == 9
    assert len(read([*rows, [1.5, 70, 6.5, "average"]], target="Rb").y) == 10


def test_a_data_frame_with_samples_in_columns_is_told_to_be_transposed():
    frame = pd.DataFrame({"m": [1.5, 2.5, 3.5, 4.5], "kind": list("abab")}, list("pqrs")).T
    with pytest.raises(ValueError, match="'kind' names a row: transpose"):
        read_table(frame, label="kind")
    assert read_table(frame.T, label="kind").X.ravel().tolist() == [1.5, 2.5, 3.5, 4.5]


STATISTICS = {"mean": np.mean, "max": np.max, "sum": np.sum, "sd": partial(np.std, ddof=1)}


@pytest.mark.parametrize(
    "footer",
    [
        {"Mittelwert": "mean"},
        {"Max": "max"},
        {"SD": "sd"},
        {"Gemiddelde": "mean", "Afwijking": "sd"},
        {"合計": "sum"},
        {"Ecart type": "sd", "Plus grand": "max"},
    ],
)
@pytest.mark.parametrize("names", ["numbered", "numbers", "words", "classes"])
def test_a_summary_is_told_by_its_values_whatever_it_is_called(read, names, footer):
    X = np.random.default_rng(0).normal(50, 5, (20, 3)).round(2)
    name = {"numbered": "S{}".format, "numbers": str, "words": lambda i: f"N{chr(97 + i)}n"}
    rows = [[name.get(names, lambda i: "pq"[i % 2])(i), *row] for i, row in enumerate(X)]
    rows += [[text, *STATISTICS[kind](X, axis=0).round(2)] for text, kind in footer.items()]
    data = read([["sample", "Rb", "Sr", "Zr"], *rows], target="Rb", drop="sample")
    np.testing.assert_array_equal(np.c_[data.y, data.X], X)
    assert f"summaries, called {', '.join(map(repr, footer))}: 22" in " ".join(data.notes)


def test_summaries_in_any_language_after_each_block(read):
    text, X = blocks("ash {} - {}", [("Keskiarvo", np.mean), ("Hajonta", np.std)])
    data = read(text, target="Rb", drop="sample")
    np.testing.assert_array_equal(np.c_[data.y, data.X], X)


@pytest.mark.parametrize("d", [2, 4])
def test_last_rows_of_coarse_data_are_not_taken_for_summaries(read, d):
    for seed in range(15):
        X = np.random.default_rng(seed).integers(1, 6, (20, d))
        rows = [[f"N{chr(97 + i)}n", *row] for i, row in enumerate(X)]
        assert len(read([["who", *"pqrs"[:d]], *rows], target="p").y) == 20


@pytest.mark.parametrize("name", ["Max", "SD"])
def test_a_statistic_that_ends_numbered_rows_needs_no_matching_values(read, name):
    rows = [["sample", "Rb", "Sr"], *([f"S{i}", 40.5 + i, i * i] for i in range(12))]
    assert len(read([*rows, [name, 1.25, 7]], target="Rb").y) == 12
    assert len(read([*rows[:-2], [name, 1.25, 7], *rows[-2:]], target="Rb").y) == 13


def test_a_measurement_proves_the_decimal_mark_but_an_id_does_not(read, refusal):
    rows = "1.1;1,234;a\n1.2;2,500;b\n"
    assert read("depth;m;class\n" + rows).X[:, 1].tolist() == [1234, 2500]
    assert "--decimal" in refusal("sample;m;class\n" + rows, drop="sample")


@pytest.mark.parametrize("statistic", [np.median, np.min, np.max])
@pytest.mark.parametrize("n", [3, 5, 21])
def test_a_last_object_that_ties_with_a_statistic_is_a_row(read, n, statistic):
    rng = np.random.default_rng(n)
    for X in (rng.normal(50, 5, (n, 4)).round(2), rng.integers(1, 6, (n, 4))):
        rows = [[f"N{chr(97 + i)}n", *row] for i, row in enumerate([*X, statistic(X, axis=0)])]
        assert len(read([["who", *"pqrs"], *rows], target="p").y) == n + 1


def test_an_object_with_a_class_is_a_row_whatever_its_name_or_values(read):
    X = np.random.default_rng(0).normal(50, 5, (12, 3)).round(2)
    rows = [[*"npqr", "class"], *([f"N{chr(97 + i)}n", *x, "ab"[i % 2]] for i, x in enumerate(X))]
    assert len(read([*rows, ["Total", 41.5, 57.25, 44, "a"]]).y) == 13
    imputed = read([*rows, ["Zed", *X.mean(axis=0).round(2), "a"]])
    assert len(imputed.y) == 13
    assert "Line 14 is taken for a row" in imputed.warnings[0]


def test_a_rare_class_called_like_a_statistic_is_a_class(read):
    rows = [["PR" if i < 6 else "CR", 40.5 + i, i * i] for i in range(12)]
    assert read([["class", "p", "q"], *rows, ["SD", 44.5, 7]]).y[-1] == "SD"


def test_a_short_series_is_no_total(read):
    text = "who,p,q,r\nAl,100,1000,500\nBo,200,2000,1000\nCy,300,3000,1500\n"
    assert len(read(text, target="p").y) == 3


@pytest.mark.parametrize("name", ["Mean {}", "Mittelwert"])
def test_means_by_class_at_the_foot(read, name):
    X = np.random.default_rng(0).normal(50, 5, (20, 2)).round(2)
    rows = [[f"S{i}", *x, "ab"[i % 2]] for i, x in enumerate(X)]
    rows += [[name.format(c), *X[i::2].mean(axis=0).round(2), c] for i, c in enumerate("ab")]
    np.testing.assert_array_equal(read([["id", "p", "q", "class"], *rows]).X, X)


def test_a_total_with_no_name(read):
    X = np.random.default_rng(0).normal(50, 5, (20, 2)).round(2)
    rows = [["id", "p", "q"], *([f"S{i}", *x] for i, x in enumerate(X))]
    assert len(read([*rows, ["", *X.sum(axis=0).round(2)]], target="p").y) == 20
    assert len(read([*rows, ["", 41.5, 58.25]], target="p").y) == 21
