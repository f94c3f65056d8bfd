import numpy as np
import pytest

nan = np.nan


def test_limits_in_cells(read, table):
    cells = {0: "<LOD : 0.5", 1: "> 90", 2: "< LOD", 3: "b.d.l.", 4: "n.d."}
    rows = table(Cu=lambda i: cells.get(i, i + 0.5), Cu_err=lambda i: "" if i < 5 else 0.1)
    data = read(rows, errors="{}_err", gaps="keep")
    assert np.isnan(data.X[:, 1]).tolist() == [True] * 5 + [False] * 35
    np.testing.assert_array_equal(data.upper_limits[:6, 1], [0.5, nan, 5.5, 5.5, nan, nan])
    np.testing.assert_array_equal(data.lower_limits[:3, 1], [nan, 90, nan])
    assert data.noise.std[4:6, 1].tolist() == [0, 0.1]
    assert read(rows, gaps="keep", log="Cu").upper_limits[0, 1] == np.log(0.5)

    plain = read(rows, errors="{}_err")
    assert (plain.row_numbers[0], plain.upper_limits) == (7, None)
    assert all(part in " ".join(plain.notes) for part in ("3 upper limits", "1 lower limit"))


def test_a_column_of_mostly_limits_is_never_a_category(read, table):
    rows = table(Cu=lambda i: "< LOD" if i % 8 else i + 0.5)
    data = read(rows)
    assert data.feature_names == ["mass"]
    assert "'Cu' (35 limits)" in " ".join(data.notes)
    assert read(rows, gaps="keep").feature_names == ["mass", "Cu"]


@pytest.mark.parametrize("bands", [["<30", "30-40", ">40"], ["<5", ">5"], ["<5", "5", "6-9"]])
def test_bands_are_categories(read, table, bands):
    data = read(table(age=lambda i: bands[i % len(bands)]))
    assert data.categorical.sum() == len(bands)


@pytest.mark.parametrize(
    ("name", "marks", "limits"),
    [
        ("L_MASS", ["<", ">", ""], "l_{}"),
        ("masslim", [1, -1, 0], "{}lim"),
        ("remark", ["UL", "lower", "="], {"mass": "remark"}),
    ],
)
def test_flags(read, table, name, marks, limits):
    rows = table(**{name: lambda i: marks[min(i, 2)]})
    data = read(rows, limits=limits, gaps="keep")
    assert (data.upper_limits[0, 0], data.lower_limits[1, 0]) == (1.5, 8.5)
    assert np.isnan(data.X).sum() == 2
    assert read(rows, limits=limits).X.shape == (38, 1)


def test_an_unknown_flag_is_refused(refusal, table):
    assert "'x' in row 4" in refusal(table(l_mass=lambda i: "x" * (i == 2)), limits="l_{}")


def test_gaps_cost_rows_or_columns_or_nothing(read, refusal, table):
    rows = table(
        flux=lambda i: "" if i == 0 else i / 3,
        age=lambda i: i / 7,
        age_err=lambda i: "" if i == 1 else 0.1,
        site=lambda i: "" if i == 2 else "NS"[i < 9],
        **{"class": lambda i: "" if i == 39 else "ab"[i % 2]},
    )
    assert read(rows, errors="{}_err").X.shape == (36, 5)
    assert read(rows, errors="{}_err", gaps="drop-columns").X.shape == (39, 1)
    kept = read(rows, errors="{}_err", gaps="keep")
    assert np.argwhere(np.isnan(kept.X)).tolist() == [[0, 1], [1, 2], [2, 3], [2, 4]]
    assert "'drop-columns'" in refusal(rows, gaps="fill")
    assert "every feature has a missing value" in refusal(
        rows, features="flux", gaps="drop-columns"
    )


def test_measurements_among_unknown_marks_are_never_categories(read, table):
    rows = table(Cu=lambda i: "Spuren" if i % 8 else i + 0.5)
    assert read(rows).feature_names == ["mass"]
    assert "'Cu'. To use them" in read(rows).warnings[0]
    assert read(rows, missing="Spuren", gaps="keep").feature_names == ["mass", "Cu"]
