import numpy as np
import pytest


@pytest.mark.parametrize(
    ("column", "errors"),
    [("e_mass", "e_{}"), ("MASS_ERR", "{}_err"), ("u", {"mass": "u"}), ("dmass", ["d{}"])],
)
def test_error_columns_become_noise_by_value(read, table, column, errors):
    rows = table(**{column: lambda i: i / 100}, flux=lambda i: i / 3, site=lambda i: "NS"[i < 9])
    data = read(rows, errors=errors)
    assert data.feature_names == ["mass", "flux", "site=N", "site=S"]
    np.testing.assert_array_equal(data.noise.std, np.outer(np.arange(40) / 100, [1, 0, 0, 0]))
    notes = " ".join(data.notes)
    assert "Noise-free, having no error column: 'flux'." in notes
    assert "on top of the values as recorded" in notes


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("upper", "lower", "errors"),
    [
        ("mass_err1", "mass_err2", "{}_err"),
        ("mass_err1", "mass_err2", ["{}_err1", "{}_err2"]),
        ("mass_err_hi", "mass_err_lo", "{}_err"),
        ("E_mass", "e_mass", "e_{}"),
        ("p", "q", {"mass": ("p", "q")}),
    ],
)
def test_upper_and_lower_errors_are_averaged(read, table, upper, lower, errors, sign):
    data = read(table(**{upper: lambda i: 0.75, lower: lambda i: sign * 0.25}), errors=errors)
    assert data.noise.std.tolist() == [[0.5]] * 40
    assert "mean of their sizes" in " ".join(data.notes)


@pytest.mark.parametrize(
    ("usual", "culprit"),
    [
        ({"mass_err": 0.5}, "mass_err"),
        ({"mass_err1": 0.5, "mass_err2": -0.5}, "mass_err1"),
        ({"mass_err1": 0.5, "mass_err2": -0.5}, "mass_err2"),
        ({"mass_err1": 0.5, "mass_err2": 0.5}, "mass_err2"),
    ],
)
def test_a_negative_error_is_refused_until_declared_missing(read, refusal, table, usual, culprit):
    rows = table(**{name: lambda i, value=value: value for name, value in usual.items()})
    rows[4][rows[0].index(culprit)] = -999
    message = refusal(rows, errors="{}_err")
    assert f"{culprit!r} holds '-999' in row 5" in message
    assert "--missing" in message
    data = read(rows, errors="{}_err", missing=-999)
    assert 5 not in data.row_numbers
    assert "Dropped 1 row with a missing error (b: 1)" in " ".join(data.notes)


def test_empty_errors_and_errors_of_dropped_features_cost_no_rows(read, table):
    rows = table(
        mass_err=lambda i: 0.5,
        heat=lambda i: i / 3,
        heat_err=lambda i: "",
        flux=lambda i: i / 7,
        flux_err=lambda i: "" if i % 2 else 0.1,
    )
    data = read(rows, errors="{}_err", drop="flux")
    assert data.feature_names == ["mass", "heat"]
    assert data.noise.std.tolist() == [[0.5, 0]] * 40
    assert all(repr(name) in " ".join(data.notes) for name in ("heat_err", "flux_err"))


@pytest.mark.parametrize(
    ("features", "columns", "errors", "std"),
    [
        (["b", "B"], ["e_B"], "e_{}", [0, 0.5]),
        (["x", "x1", "x2"], ["e_x1", "e_x2"], "e_{}", [0, 0.5, 1.5]),
        (["m_mean", "m"], ["m_err"], "{}_err", [0, 0.5]),
        (["m (kg)", "v [km/s]"], ["m_err (kg)", "v_err"], "{}_err", [0.5, 1.5]),
    ],
)
def test_an_error_column_goes_to_the_closest_name(read, table, features, columns, errors, std):
    bars = {name: lambda i, at=at: at + 0.5 for at, name in enumerate(columns)}
    data = read(table(mass=None, **dict.fromkeys(features, lambda i: i / 3), **bars), errors=errors)
    assert (data.feature_names, data.noise.std[0].tolist()) == (features, std)


@pytest.mark.parametrize("stray", ["heat_err", "v_err1"])
def test_an_error_column_that_pairs_with_nothing_is_warned_of(read, table, stray):
    rows = table(mass_err=lambda i: 0.5, v=lambda i: i / 3, **{stray: lambda i: i / 50})
    data = read(rows, errors="{}_err")
    assert data.noise.std[1].tolist() == [0.5, 0, 0]
    assert f"pair with no feature, so they are used as features: {stray!r}" in data.warnings[0]


def test_a_positive_mark_among_errors_is_warned_of(read, table):
    data = read(table(mass_err=lambda i: 99 if i == 3 else 0.5), errors="{}_err")
    assert "mark for a missing value: 'mass_err' (99)" in data.warnings[0]


def test_paired_names_stay_features_but_are_pointed_out(read, refusal, table):
    rows = table(size_mean=lambda i: i / 3, size_se=lambda i: i / 50)
    data = read(rows)
    assert (data.noise, data.X.shape) == (None, (40, 3))
    assert "--errors '{}_se'" in " ".join(data.notes)
    assert "try errors='{}_se'" in refusal(rows, errors="{}_err")
    assert "pattern with {}" in refusal(rows, errors="_se")
    assert "did you mean 'size_se'" in refusal(rows, errors={"mass": "size_sd"})
    assert read(rows, errors="{}_se").noise.std[1].tolist() == [0, 0.02]
