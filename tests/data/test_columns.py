import numpy as np
import pytest

from perturb import load_dataset, read_table


def test_a_headerless_file_with_repeated_ids_and_numeric_classes(read):
    source = load_dataset("wisconsin")
    ids = 1_000_000 + np.arange(683) % 630 * 37
    rows = np.column_stack([ids, source.X, np.where(source.y == "benign", 2, 4)]).astype(int)
    data = read(rows.tolist())
    np.testing.assert_array_equal(data.X, source.X)
    assert (data.label_name, set(data.y.tolist())) == ("column 11", {2, 4})
    assert (data.group_name, len(set(data.groups)), data.warnings) == ("column 1", 630, [])
    assert read(rows.tolist(), label=11, drop=["2"]).feature_names[0] == "column 3"


def test_an_unclear_label_lists_the_candidates(read, refusal, table):
    rows = table(ill=lambda i: i % 2, sex=lambda i: "MF"[i % 3 > 0], **{"class": None})
    assert "'sex' (2 classes), 'ill' (2 classes)" in refusal(rows)
    assert read(rows, label="ILL").y[:2].tolist() == [0, 1]
    assert read(rows, drop="sex").label_name == "ill"


def test_a_continuous_target_is_not_passed_over_for_another_column(refusal, table):
    rows = table(target=lambda i: i / 3, sex=lambda i: "MF"[i % 2], **{"class": None})
    assert "'target' has 40 different values" in refusal(rows)


def test_one_class_is_refused(refusal, table):
    assert "one class" in refusal(table(**{"class": lambda i: "a"}))


@pytest.mark.parametrize("option", ["label", "features", "drop", "categorical"])
def test_a_misspelt_name_gets_the_nearest(refusal, table, option):
    assert "did you mean 'mass'" in refusal(table(), **{option: "mas"})


@pytest.mark.parametrize(
    ("name", "cell", "reason"),
    [
        ("PatientID", lambda i: i // 4, "an id or index"),
        ("kepid", lambda i: 10_000_000 + i * 97, "an id or index"),
        ("Unnamed: 0", lambda i: 3 * i, "an id or index"),
        ("n", lambda i: i * 7 % 40, "an id or index"),
        ("Sample No", lambda i: 500 + i // 2, "an id or index"),
        ("sample", lambda i: f"{100 + i}{'b' * (i % 5 == 0)}", "an id or index"),
        ("ticket", lambda i: f"{'PC ' * (i % 4 == 0)}{10_000 + 37 * i}", "free text"),
        ("rate", lambda i: f"~{i}.5", "numbers mixed with units"),
        ("CID", lambda i: 1_300_000 + 13 * i if i < 37 else f"20{i}ab", "an id or index"),
        ("replicate", lambda i: 1 + i % 3, "the number of a replicate"),
        ("Tech_Rep", lambda i: "ABC"[i % 3], "the number of a replicate"),
        ("rep_index", lambda i: i % 3, "the number of a replicate"),
        ("replicate_id", lambda i: 1 + i % 8, "the number of a replicate"),
        ("blank", lambda i: "", "empty"),
        ("remark", lambda i: f"seen by no. {i}", "free text"),
        ("seen", lambda i: f"2024-01-0{i % 3 + 1}", "dates"),
        ("lab", lambda i: "ours", "the same text"),
        ("rare", lambda i: "" if i % 5 else 0.5, "missing in most rows"),
        ("dose", lambda i: f"{i}.5 mg", "numbers mixed with units"),
    ],
)
def test_columns_that_are_no_features_are_left_out_with_a_reason(read, table, name, cell, reason):
    data = read(table(**{name: cell}))
    assert data.X.shape == (40, 1)
    assert any(reason in note and repr(name) in note for note in data.notes)


@pytest.mark.parametrize("name", ["uric_acid", "lipid", "body mass index", "y", "copy number"])
def test_measurements_with_names_like_ids_are_kept(read, table, name):
    assert read(table(**{name: lambda i: 100 + i * i})).feature_names == ["mass", name]


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("NO", lambda i: 5 + i * 37 % 90),
        ("%", lambda i: 5 + i * 37 % 90),
        ("Index", lambda i: 5 + i * 7 % 30),
        ("citric acid", lambda i: 50_000 + i * 37 % 35 * 999),
        ("Reynolds number", lambda i: 500 + i * 37 % 90 * 11),
    ],
)
def test_whole_measurements_are_no_ids_wherever_they_stand(read, table, name, cell, first):
    rows = [row[1::-1] + row[2:] if first else row for row in table(**{name: cell})]
    assert name in read(rows).feature_names


@pytest.mark.parametrize(("name", "step"), [("X", 3), ("...1", 3), ("No.", 3), ("plot", 1)])
def test_a_rising_first_column_is_an_index(read, table, name, step):
    rows = [[101 + step * i if i else name, *row] for i, row in enumerate(table())]
    assert read(rows).feature_names == ["mass"]


def test_long_numbers_among_other_long_ones_are_kept_with_a_warning(read):
    data = read([[50_000 + i * 37 % 41, 70_000 + i * 7 % 11, "ab"[i % 2]] for i in range(40)])
    assert data.feature_names == ["column 1", "column 2"]
    assert "'column 1' is used as a feature" in data.warnings[0]


def test_a_last_column_is_not_the_label_just_for_being_last(refusal, table):
    rows = table(stage=lambda i: i % 3, sex=lambda i: "MF"[i % 2], **{"class": None})
    assert "'sex' (2 classes), 'stage' (3 classes)" in refusal(rows)


def test_features_are_taken_in_the_order_given_even_against_the_rules(read, refusal, table):
    rows = table(id=lambda i: i, **{"v[1]": lambda i: i / 7, "v[2]": lambda i: i / 9}, who=hex)
    assert read(rows, features=["v[*", "id"]).feature_names == ["v[1]", "v[2]", "id"]
    assert read(rows, features="*").feature_names == ["mass", "v[1]", "v[2]"]
    assert "40 different texts" in refusal(rows, features="who")
    assert "is the label" in refusal(rows, label="class", features=["class", "mass"])
    assert "no feature is left" in refusal(table(), drop="mass")


def test_categories_are_one_hot(read, table):
    rows = table(site=lambda i: ["N", "S", "None"][i % 3], batch=lambda i: i // 20)
    data = read(rows, categorical="batch")
    assert data.feature_names == ["mass", "site=N", "site=None", "site=S", "batch=0", "batch=1"]
    assert data.categorical.tolist() == [False] + [True] * 5
    assert data.X[1, 1:].tolist() == [0, 0, 1, 1, 0]


def test_dropped_rows_are_counted_by_class(read, table):
    gaps = {0: "?", 2: "-999.0", 3: "NA", 4: "lost"}
    data = read(table(flux=lambda i: gaps.get(i, i / 8)), missing=[-999, "lost"])
    assert data.row_numbers[:2].tolist() == [3, 7]
    assert "Dropped 4 rows with a missing value (a: 3, b: 1) in 'flux' (4)" in " ".join(data.notes)


def test_a_mark_for_missing_values_spares_a_label_of_two_classes(read, table):
    data = read(table(flux=lambda i: i / 8, **{"class": lambda i: i % 2}), missing=0)
    assert data.y.tolist() == [i % 2 for i in range(1, 40)]
    assert "neither is taken for a missing value" in " ".join(data.notes)


def test_a_suggested_name_can_be_copied(refusal, table):
    assert r"did you mean '$\log g$'" in refusal(table(**{r"$\log g$": abs}), drop="log g")


def test_a_number_spelt_several_ways_is_one_class(read, table):
    data = read(table(**{"class": lambda i: ["1", "+1", "1.0", "-1"][i % 4]}))
    assert data.y[:4].tolist() == [1, 1, 1, -1]


def test_text_stays_as_it_is(read, table):
    names = ["<img src=x onerror=f()>", "=1+1", "$\\frac{$"]
    columns = {name: lambda i: i / 3 for name in names}
    data = read(table(**columns, **{"class": lambda i: names[i % 3]}))
    assert (data.feature_names[1:], data.y[:3].tolist()) == (names, names)
    assert "<img" not in data._repr_html_()


@pytest.mark.parametrize(
    ("columns", "warning"),
    [
        ({"score": lambda i: i % 2 + i / 100}, "gives the label away: 'score' (100.0%"),
        ({"grade": lambda i: "pqrs"[i % 4]}, "gives the label away: 'grade'"),
        ({"v": lambda i: i % 3 + i / 99, "class": lambda i: i % 3}, "from the rest"),
        ({"flux": lambda i: -999 if i == 3 else i / 7}, "'flux' (-999)"),
        ({"flux": lambda i: 99.99 if i == 3 else i / 7}, "'flux' (99.99)"),
        ({"V": lambda i: 9.999 if i == 3 else 13 + i / 7}, "'V' (9.999)"),
        ({"V": lambda i: 9.999 if i % 9 == 3 else 7 + i / 7}, "'V' (9.999)"),
        ({"flux": lambda i: 3}, "the same value in every row: 'flux'"),
        ({"class": lambda i: ["WT", "het", "null"][i % 3]}, "13 rows labelled 'null'"),
        ({"flux": lambda i: 1e6 if i == 3 else i / 7}, "extreme rows set the spread of 'flux'"),
        ({"flux": lambda i: "" if i % 4 == 0 else i / 7}, "many of their rows: 'a' (50%)"),
        ({"class": lambda i: "A" if i == 5 else "ab"[i % 2]}, "'A', 'a', which are kept apart"),
        ({"class": lambda i: "c" if i in (5, 6) else "ab"[i % 2]}, "fewer than 5 rows"),
    ],
)
def test_warnings(read, table, columns, warning):
    assert read(table()).warnings == []
    assert warning in " ".join(read(table(**columns)).warnings)


@pytest.mark.parametrize("name", ["wisconsin", "sonar", "ionosphere"])
def test_honest_features_are_not_called_giveaways(name):
    warnings = read_table(load_dataset(name).to_frame()).warnings
    assert not any("label away" in text for text in warnings)


def test_groups_ids_and_a_target_are_no_features(read, refusal, table):
    rows = table(plot=lambda i: i // 4, tag=lambda i: f"{i:03}", crop=lambda i: i / 8)
    data = read(rows, groups="plot", id="tag", target="crop", drop="class")
    assert (data.feature_names, data.regression) == (["mass"], True)
    assert data.y.tolist() == [i / 8 for i in range(40)]
    assert (data.groups[5], data.ids[5]) == ("1", "005")
    assert "not both" in refusal(rows, label="class", target="crop")


@pytest.mark.parametrize("element", ["Y", "Nb", "Th (ppm)", "SiO2"])
def test_an_element_is_never_the_label(read, refusal, table, element):
    cells = {element: lambda i: 12 + i % 4, "Sr": lambda i: i / 3, "class": None}
    assert read(table(**cells, Quarry=lambda i: "pq"[i < 9])).label_name == "Quarry"
    assert "name the label" in refusal(table(**cells))


@pytest.mark.parametrize("name", ["sample", "Name", "pot"])
def test_names_of_replicates_are_no_label_and_no_feature(read, refusal, table, name):
    cells = {name: lambda i: f"S{i // 4:02}"}
    assert "name the label" in refusal(table(**cells, **{"class": None}))
    for data in (read(table(**cells)), read(table(**cells), drop=name)):
        assert (data.feature_names, data.ids[5]) == (["mass"], "S01")
        assert (data.group_name, data.groups[5]) == (name, "S01")
    assert read(table(**cells), groups=name).warnings == []


def test_many_texts_on_few_rows_each_are_not_guessed_to_be_the_label(refusal, table):
    rows = table(who=lambda i: f"Dr {'ABCDEFGHIJ'[i % 10]}", **{"class": None})
    assert "the candidates are 'who'" in refusal(rows)


def test_names_declared_as_nominal_are_no_features(read):
    head = f"@relation r\n@attribute pot {{{','.join(f'p{i}' for i in range(12))}}}\n"
    rows = "".join(f"p{i},{i}.5,{'ab'[i % 2]}\n" for i in range(12))
    assert read(f"{head}@attribute m real\n@attribute c {{a,b}}\n@data\n{rows}").X.shape == (12, 1)


def test_many_spellings_draw_one_warning(read, table):
    data = read(table(**{"class": lambda i: f"A{i % 4}{':' * (i < 20)}"}))
    (warning,) = data.warnings
    assert "4 sets" in warning
