"""An error bar means what its file says: units, multiples, cells with errors, correlations."""

import numpy as np
import pandas as pd
import pytest

from perturb import read_table
from perturb.data import units
from perturb.data.measurements import find_roles, read_measurements


def with_units(rows, *cells):
    return [rows[0], list(cells), *rows[1:]]


@pytest.mark.parametrize(
    ("value", "error", "errors", "std"),
    [
        ("Sr", "Sr_2SE", "{}_2SE", 2),
        ("Sr", "Sr_2sd", {"Sr": "Sr_2sd"}, 2),
        ("Sr", "Sr2SE", "{}2SE", 2),
        ("Sr", "Sr ± 2σ", "{} ± 2σ", 2),
        ("Sr", "2s_Sr", "2s_{}", 2),
        ("Sr", "Sr_err_3sigma", "{}_err_3sigma", 4 / 3),
        ("Sr", "Sr_err (2σ)", "{}_err", 2),
        ("Sr", "Sr_ci95", "{}_ci95", 4 / 1.959964),
        ("Sr", "Sr_err (95%)", "{}_err", 4 / 1.959964),
        ("Sr", "Sr_err_95%", "{}_err_95%", 4 / 1.959964),
        ("Sr", "U (k=2)", {"Sr": "U (k=2)"}, 2),
        ("Sr_ppm_mean", "Sr_ppm_2SE(int)", "{}_2SE", 2),
        ("Fe Concentration", "Fe Error1s", "{} Error1s", 4),
        ("Fe Concentration", "Fe Error2s", "{} Error2s", 2),
        ("Sr88_ppm", "Sr88_ppm_Int2SE", "{}_Int2SE", 2),
        ("Sr", "Sr_Prop2SE", "{}_Prop2SE", 2),
        ("dist_kpc", "dist_err_pc", "{}_err", 4e-3),
        ("d/mm", "d_err/um", "{}_err", 4e-3),
        ("Cu mg/kg", "Cu_err ug/kg", "{}_err", 4e-3),
        ("Sr (ppm)", "Sr_err (‰)", "{}_err", 0.2),
        ("d18O (‰)", "d18O_err (‰)", "{}_err", 4),
        ("band_2", "band_2_se", "{}_se", 4),
        ("x2_mean", "x2_se", "{}_se", 4),
        ("Sr", "Sr_err (%)", "{}_err", 2),
        ("Sr (ppm)", "Sr_err [%]", "{}_err", 2),
        ("Sr", "Sr_err_pct", "{}_err", 2),
        ("Sr", "Sr_rsd", "{}_rsd", 2),
        ("Sr", "Sr_2SE%", "{}_2SE%", 1),
        ("Sr", "Sr_err (2σ, %)", "{}_err", 1),
        ("Sr", "Sr_rel_err", "{}_rel_err", 200),
        ("fat_pct", "fat_pct_err", "{}_err", 4),
        ("SiO2 (wt%)", "SiO2_err (wt%)", "{}_err", 4),
        ("SiO2 (%)", "SiO2_err (rel %)", "{}_err", 2),
        ("SiO2 (wt%)", "SiO2_err (ppm)", "{}_err", 4e-4),
        ("Sr_ppm", "Sr_err_ppb", "{}_err", 4e-3),
        ("Sr (µg/g)", "Sr_err (ppm)", "{}_err", 4),
        ("m (kg)", "m_err (g)", "{}_err", 4e-3),
        ("age (Ma)", "age_err (ka)", "{}_err", 4e-3),
        ("T (°C)", "T_err (mK)", "{}_err", 4e-3),
        ("[Fe/H]", "e_[Fe/H]", "e_{}", 4),
        ("7Li/6Li", "err[7Li/6Li]", "err[{}]", 4),
        ("d(18O/16O)", "err[d(18O/16O)]", "err[{}]", 4),
        ("d(18O/16O)", "sd(d(18O/16O))", "sd({})", 4),
        ("Sr", "Sr_2𝜎", "{}_2σ", 2),
        ("area", "area_cv", "{}_cv", 2),
        ("flux", "flux_var", "{}_var", 2),
        ("flux", "flux_ivar", "{}_ivar", 0.5),
        ("Sr", "2SE", None, 2),
        ("Sr", "± 1σ (%)", None, 2),
        ("Sr", "±", None, 4),
        ("Sr", "error", "error", 4),
    ],
)
def test_names(read, table, value, error, errors, std):
    data = read(quoted(table(**{value: lambda i: 50 + i / 8, error: lambda i: 4})), errors=errors)
    assert data.feature_names == ["mass", value]
    assert data.noise.std[0] == pytest.approx([0, std], rel=1e-6)
    assert data.warnings == []


def quoted(rows):
    return [[f'"{name}"' for name in rows[0]], *rows[1:]]


@pytest.mark.parametrize(
    ("value", "error", "std"),
    [
        ("deg", "mas", 4 / 3.6e6),
        ("[ppm]", "[%]", 2),
        ("ppm", "2σ", 2),
        ("mag", "mmag", 4e-3),
        ("km/s", "m.s-1", 4e-3),
        ("cm2 s-1", "cm2 s-1", 4),
        ("[cm/s2]", "dex", 4),
        ("counts", "", 4),
        ("dex(cm/s2)", "dex(m/s2)", 4),
        ("log(K)", "dex", 4),
        ("mag(AB)", "mag", 4),
        ("mag(AB)", "mmag", 4e-3),
        ("[Msun]", "[-]", 4),
    ],
)
def test_a_row_of_units(read, table, value, error, std):
    rows = with_units(table(v=lambda i: 50 + i / 8, e_v=lambda i: 4), "kg", value, error, "")
    assert read(rows, errors="e_{}").noise.std[0] == pytest.approx([0, std])


def test_units_behind_a_comment_mark(read):
    rows = "".join(f"{50 + i} 4 {'ab'[i % 2]}\n" for i in range(6))
    data = read("# v e_v class\n# m cm -\n" + rows, errors="e_{}")
    assert data.noise.std[0] == pytest.approx([0.04])


@pytest.mark.parametrize(
    ("value", "error"),
    [
        ("[K]", "K"),
        ("K", "[K]"),
        ("dex(K)", "K"),
        ("K", "dex(K)"),
        ("Jy", "mag(AB)"),
        ("mag", "dex"),
    ],
)
def test_logarithmic_and_other_units_are_refused_together(refusal, table, value, error):
    rows = with_units(table(v=lambda i: 5 + i / 8, e_v=lambda i: 0.1), "kg", value, error, "")
    assert f"in {value!r} but its error 'e_v' is in {error!r}" in refusal(rows, errors="e_{}")


def test_units_with_no_conversion_are_refused_by_name(read, refusal, table, monkeypatch):
    rows = table(v=lambda i: 50 + i / 8, e_v=lambda i: 4)
    message = refusal(with_units(rows, "kg", "Jy", "mag", ""), errors="e_{}")
    assert "'v' is in 'Jy' but its error 'e_v' is in 'mag'" in message
    monkeypatch.setattr(units, "find_spec", lambda name: None)
    message = refusal(with_units(rows, "kg", "deg", "mas", ""), errors="e_{}")
    assert all(part in message for part in ("'deg'", "'mas'", "kernel-perturb[astro]"))
    assert read(with_units(rows, "kg", "deg", "deg", ""), errors="e_{}").noise.std[0, 1] == 4


@pytest.mark.parametrize(
    ("value", "error", "std", "doubt"),
    [("%", "%", 4, "as absolute"), ("wt%", "%", 2, "as relative"), ("", "ppm", 4, "to be too")],
)
def test_units_that_read_two_ways_are_warned_of(read, table, value, error, std, doubt):
    rows = with_units(table(v=lambda i: 50 + i / 8, e_v=lambda i: 4), "kg", value, error, "")
    data = read(rows, errors="e_{}")
    assert data.noise.std[0, 1] == std
    assert doubt in data.warnings[0]


def test_stated_multiples(read, refusal, table):
    rows = table(mass_err=lambda i: 6, k=lambda i: 2 + i % 2)
    for sigmas, std in [(np.float64(2), [3, 3]), ({"mass": 3}, [2, 2]), ("k", [3, 2])]:
        assert read(rows, errors="{}_err", sigmas=sigmas).noise.std[:2, 0].tolist() == std
    assert "greater than 0" in refusal(rows, errors="{}_err", sigmas=0)
    assert "needs error bars" in refusal(rows, sigmas=2)

    data = read(table(mass_err=lambda i: 6, **{"Sigma Value": lambda i: 2}), errors="{}_err")
    assert (data.feature_names, data.noise.std[0, 0]) == (["mass"], 3)
    assert "divided by 2, as 'Sigma Value' says" in " ".join(data.notes)

    data = read(table(mass_2SE=lambda i: 6), errors="{}_2SE", sigmas=1)
    assert data.noise.std[0, 0] == 6
    assert "headed as 2" in data.warnings[0]
    assert "--sigmas" in refusal(table(mass_ci=lambda i: 6), errors="{}_ci")


@pytest.mark.parametrize(
    ("cell", "value", "std"),
    [
        ("12.3 ± 0.4", 12.3, 0.4),
        ("-12.3+/-0.4", -12.3, 0.4),
        ("12.3 +- 0.4", 12.3, 0.4),
        ("12,3 ± 0,4", 12.3, 0.4),
        ("12.5 ± 4%", 12.5, 0.5),
        ("12.3 (±0.4)", 12.3, 0.4),
        (r"$12.3 \pm 0.4$", 12.3, 0.4),
        ("(1.23+/-0.04)e+03", 1230, 40),
        ("1.2e-3 ± 4e-5", 1.2e-3, 4e-5),
        ("5.123(4)", 5.123, 0.004),
        ("5.120 (14)", 5.12, 0.014),
        ("5,123(4)", 5.123, 0.004),
        ("1234(12)", 1234, 12),
        ("12.3(1.2)", 12.3, 1.2),
        ("6.674(15)e-11", 6.674e-11, 1.5e-13),
        ("12.3 +0.5 -0.3", 12.3, 0.4),
        ("12.3^{+0.5}_{-0.3}", 12.3, 0.4),
    ],
)
def test_cells_with_errors(read, cell, value, std):
    data = read(f"v\tclass\n{cell}\ta\n7 ± 1\tb\n", decimal="," if "," in cell else None)
    assert data.X.ravel() == pytest.approx([value, 7], rel=1e-12, abs=0)
    assert data.noise.std.ravel() == pytest.approx([std, 1], rel=1e-12, abs=0)


def test_cells_with_errors_between_spaces_and_under_a_multiple(read):
    data = read("class age(2σ)\n" + "a 12.3 ± 0.4\nb 14.1 +/- 0.6\n" * 3)
    assert data.noise.std[:2, 0].tolist() == [0.2, 0.3]


def test_a_lone_sigma_is_a_feature(read, table):
    assert read(table(sigma=lambda i: 100 + i / 3)).feature_names == ["mass", "sigma"]


@pytest.fixture
def linked(table):
    """Three features whose errors are 0.5, 2 and 1, with further columns."""

    def rows(**columns):
        bars = {"mass_err": 0.5, "flux_err": 2, "age_err": 1}
        values = {"flux": lambda i: 9 + i / 3, "age": lambda i: 4 + i % 7 / 3}
        return table(**values, **{name: lambda i, v=v: v for name, v in bars.items()}, **columns)

    return rows


@pytest.mark.parametrize(
    ("name", "cell", "correlations"),
    [
        ("mass_age_corr", 0.6, "{}_{}_corr"),
        ("rho_age_mass", 0.6, "rho_{}_{}"),
        ("r_mass_age", 0.6, "r_{}_{}"),
        ("cov_mass_age", 0.3, "cov_{}_{}"),
        ("cov_m_a", 0.3, {("mass", "age"): "cov_m_a"}),
    ],
)
def test_correlations_become_a_covariance_a_row(read, linked, name, cell, correlations):
    rows = linked(**{name: lambda i: cell * (-1) ** i})
    data = read(rows, errors="{}_err", correlations=correlations)
    np.testing.assert_allclose(data.noise.cov[1], [[0.25, 0, -0.3], [0, 4, 0], [-0.3, 0, 1]])
    logged = read(rows, errors="{}_err", correlations=correlations, log="age")
    assert logged.noise.cov[0, 0, 2] == pytest.approx(0.3 / 4)
    unused = read(rows, errors="{}_err")
    assert name not in data.feature_names + unused.feature_names + read(rows).feature_names
    assert "are not used" in unused.warnings[0]


def test_a_corrected_value_and_a_density_are_features(read, table):
    rows = table(flux_corr=lambda i: i / 50, rho=lambda i: i / 60, cov_bare_rock=lambda i: i / 70)
    assert len(read(rows).feature_names) == 4


@pytest.mark.parametrize("rho", ["rho", "ρ", "𝜌"])
def test_errors_and_their_correlation_follow_their_values(read, rho):
    rows = [["a", "2S.E.", "b", "2S.E.", rho, "class"]]
    rows += [[i + 0.5, 0.2, i / 3, 0.4, 0.5, "xy"[i % 2]] for i in range(6)]
    np.testing.assert_allclose(read(rows).noise.cov[0], [[0.01, 0.01], [0.01, 0.04]])


def test_impossible_rows_are_named_together_and_can_be_dropped(read, refusal, linked):
    rows = linked(
        cov_mass_age=lambda i: {3: 0.6, 20: 0.45}.get(i, 0.1),
        cov_mass_flux=lambda i: {9: -1.5, 20: 0.9}.get(i, 0.1),
    )
    options = {"errors": "{}_err", "correlations": "cov_{}_{}"}
    message = refusal(rows, **options)
    assert "3 rows (5, 11, 22)" in message and "--invalid missing" in message
    data = read(rows, **options, invalid="missing")
    assert set(range(2, 42)) - set(data.row_numbers) == {5, 11, 22}
    assert read(rows, **options, invalid="missing", gaps="keep").noise.cov[3, 0, 2] == 0


@pytest.mark.parametrize(
    ("value", "error", "count", "errors", "divisor"),
    [
        ("area_mean", "area_sd", "n", "{}_sd", 3),
        ("mean_area", "sd_area", "N", "sd_{}", 3),
        ("area", "area_std", "area_n", "{}_std", 3),
        ("area", "area_sd", "n_replicates", "{}_sd", 3),
        ("area_mean", "area_se", "n", "{}_se", 1),
        ("area", "area_sd", "N", "{}_sd", 1),
    ],
)
def test_a_mean_with_its_sd_and_n(read, table, value, error, count, errors, divisor):
    rows = table(**{value: lambda i: 50 + i / 8, error: lambda i: 6, count: lambda i: 9 + i % 2})
    data = read(rows, errors=errors)
    assert data.noise.std[0, 1] == 6 / divisor
    assert (count not in data.feature_names) == ("SD/√n" in " ".join(data.notes)) == (divisor > 1)
    assert read(rows, errors=errors, sigmas=1).noise.std[0, 1] == 6


def test_a_target_keeps_its_error_bars(read, table):
    rows = table(age=lambda i: 10 + i / 8, age_2SE=lambda i: "" if i == 3 else 0.5 + (i > 30))
    data = read(rows, target="age", errors="{}_2SE")
    assert data.target_noise.tolist() == [0.25] * 31 + [0.75] * 9
    assert (data.noise, "median of the others" in " ".join(data.notes)) == (None, True)
    assert read(table(age=lambda i: f"{i}.5 ± 0.3"), target="age").target_noise[0] == 0.3
    limited = read(
        table(l_mass=lambda i: "<" * (i == 0), f=lambda i: i / 3), target="mass", limits="l_{}"
    )
    assert len(limited.y) == 39
    assert read(table(), target="mass").target_noise is None


def test_a_bad_correlation_is_named_by_its_row(refusal, linked):
    options = {"errors": "{}_err", "correlations": ["{}_{}_corr"]}
    assert "'1.2' in row 5" in refusal(linked(mass_age_corr=lambda i: 1.2 * (i == 3)), **options)
    names = ("mass_age_corr", "mass_flux_corr", "flux_age_corr")
    rows = linked(**dict.fromkeys(names, lambda i: -0.9 if i == 3 else 0.1))
    assert "1 row (5): they contradict" in refusal(rows, **options)
    rows = linked(cov_mass_age=lambda i: 0.6 * (i == 3))
    assert "row 5, a covariance" in refusal(rows, errors="{}_err", correlations="cov_{}_{}")


@pytest.mark.parametrize(
    ("head", "cell", "errors", "std"),
    [
        (",ppm,%\nclass,v,e_v", "4", "e_{}", 2),
        ("class,v,\n,ppm,2SE", "4", None, 2),
        ("class,v,e_v\na,ppm,%", "4", "e_{}", 2),
        ("class,v (ppm),e_v (ppb)\n,,2σ", "4000", "e_{}", 2),
        ("class,v,e_v\nkind of star,radial speed,error in speed", "4", "e_{}", 4),
        ("class,v,e_v", "4%", "e_{}", 2),
        ("class,v,e_v", "± 4", "e_{}", 4),
    ],
)
def test_other_places_where_a_file_says_it(read, head, cell, errors, std):
    rows = "".join(f"\n{'ab'[i % 2]},{50 + i / 4},{cell}" for i in range(8))
    assert read(head + rows, errors=errors).noise.std[0] == pytest.approx([std])


@pytest.mark.parametrize(
    ("remark", "name", "warning"),
    [
        ("# Errors are in per cent", "v_err", "read as absolute"),
        ("#", "v_CV", "read as a fraction"),
    ],
)
def test_what_a_name_or_a_remark_leaves_open_is_warned_of(read, table, remark, name, warning):
    rows = [[remark], *table(v=lambda i: 50 + i / 8, **{name: lambda i: 0.4})]
    assert warning in read(rows, errors={"v": name}).warnings[0]


def test_the_reader_and_the_estimators_honour_the_unit_of_a_covariance():
    frame = pd.DataFrame({"x (m)": [1.5, 2.5, 4.5], "y (m)": [7.5, 3.5, 5.5], "x_err": 0.5})
    frame = frame.assign(**{"y_err": 2.0, "cov_x_y (cm2)": 3000.0})
    options = {"errors": "{}_err", "correlations": "cov_{}_{}"}
    expected = [[[0.25, 0.3], [0.3, 4]]] * 3
    data = read_table(frame.assign(label=list("aba")), **options)
    np.testing.assert_allclose(data.noise.cov, expected)
    roles, _ = find_roles(frame, **options)
    np.testing.assert_allclose(read_measurements(frame, roles).cov, expected)
