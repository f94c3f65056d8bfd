import re

import numpy as np
import pandas as pd
import pytest
import sympy
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import RepeatedStratifiedKFold, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import perturb
from perturb import RBF, EditedSVC, GaussianNoise, Linear, compare_edits, edits

FOLDS = StratifiedKFold(3, shuffle=True, random_state=0)
CONTROLS = {"Clean, fixed", "Clean, tuned", "Intercept refit"}
REPAIRED = {"EntryNoise + Clip", "EntryNoise + Flip", "EntryNoise + Shift"}
ALWAYS = {"Ridge", "Truncate", "Power", "Conformal", "LabelMix"} | REPAIRED
WITH_NOISE = {"ExpectedGram", "NoiseDraw"}


def arms(result, kind):
    table = result.to_frame()
    return set(table.edit[table.kind == kind])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("noise", "extra"),
    [
        ({}, set()),
        ({"train_noise": 0.5}, WITH_NOISE | {"Debias"}),
        ({"test_noise": 0.5}, WITH_NOISE | {"NoiseAwareSVC"}),
        ({"train_noise": 0.2, "test_noise": 0.5}, WITH_NOISE | {"Debias", "NoiseAwareSVC"}),
    ],
)
def test_every_edit_that_applies_is_an_arm_on_the_whole_grid(noise, extra, rows, quick):
    result = compare_edits(*rows(), **noise, **quick)
    assert arms(result, "edit") == ALWAYS | extra
    assert arms(result, "control") == CONTROLS | ({"Noisy copies"} if noise else set())
    table = result.to_frame().set_index("edit")
    assert set(table.fits.drop("Clean, fixed")) <= {3 * (2 * 4 * count + 1) for count in (1, 2, 3)}
    assert list(table.fits[["Clean, tuned", "Ridge"]]) == [3 * (2 * 4 + 1), 3 * (2 * 4 * 3 + 1)]
    assert_allclose(table.diff_vs_tuned, table.error - table.error["Clean, tuned"], atol=1e-12)
    assert_allclose(table.diff_vs_fixed, table.error - table.error["Clean, fixed"], atol=1e-12)
    assert (table.error < 0.4).all()
    assert ("repaired by Clip after: Debias" in repr(result)) == ("Debias" in extra)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_fixed_baseline_is_the_users_pipeline_on_repeated_folds(classes, rows, quick):
    X, y = rows(classes=classes)
    y = np.array(["u", "a", "k"])[y]
    settings = {"C": 0.3, "class_weight": {"a": 3.0}}
    folds = RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=1)
    options = quick | settings | {"cv": folds, "repeats": None}
    result = compare_edits(pd.DataFrame(X), y, edits=[], standardise=True, **options)

    def weighted(model, X, y):
        return model.score(X, y, sample_weight=np.where(y == "a", 3, 1))

    model = make_pipeline(StandardScaler(), SVC(**settings))
    scores = cross_val_score(model, X, y, cv=folds, scoring=weighted)
    assert_allclose(result.fold_errors["Clean, fixed"], 1 - scores)


def test_the_tuned_baseline_takes_the_best_inner_error(rows, quick):
    X, y = rows(n=90)
    result = compare_edits(X, y, kernel=RBF(gamma=2.0), edits=[], **quick | {"budget": 16})
    chosen = result.choices.query("edit == 'Clean, tuned'").itertuples()
    for choice, (train, test) in zip(chosen, FOLDS.split(X, y), strict=True):
        inner = StratifiedKFold(2, shuffle=True, random_state=choice.fold)
        scores = {
            (C, factor): cross_val_score(
                SVC(C=2 * C, gamma=2 * factor), X[train], y[train], cv=inner
            ).mean()
            for C in (0.1, 1, 10, 100)
            for factor in (1 / 16, 1 / 4, 1, 4)
        }
        assert scores[choice.C, choice.gamma_factor] == pytest.approx(max(scores.values()))
        svc = SVC(C=choice.C, gamma=2 * choice.gamma_factor).fit(X[train], y[train])
        assert choice.error == pytest.approx(1 - svc.score(X[test], y[test]))


@pytest.mark.parametrize(
    "edit",
    [
        edits.ExpectedGram(noise=[1.0, 3.0, 0.2]),
        edits.ExpectedGram(noise=GaussianNoise(relative=0.5)),
        edits.Chain([edits.Debias(noise=0.3), edits.Conformal()]),
    ],
)
def test_an_arm_is_edited_svc_at_the_settings_it_chose(edit, rows, quick):
    X, y = rows(n=120, classes=3)
    result = compare_edits(X, y, kernel=RBF(gamma=2.0), edits={"mine": edit}, **quick)
    chosen = result.choices.query("edit == 'mine'")
    assert (chosen.gamma_factor != 1).any()
    for choice, (train, test) in zip(chosen.itertuples(), FOLDS.split(X, y), strict=True):
        model = EditedSVC(kernel=RBF(gamma=2 * choice.gamma_factor), edit=clone(edit), C=choice.C)
        error = 1 - model.fit(X[train], y[train]).score(X[test], y[test])
        assert choice.error == pytest.approx(error)


def test_noise_stays_in_the_units_of_x_under_standardising(rows, quick):
    X, y = rows()
    bars = np.random.default_rng(1).uniform(0, 1, X.shape)

    def errors(units):
        noise = {"train_noise": bars * units / 2, "test_noise": bars * units}
        mine = [edits.NoiseDraw(noise=units), edits.ExpectedGram()]
        return compare_edits(X * units, y, standardise=True, edits=mine, **noise, **quick)

    assert_allclose(errors(np.array([1024, 1, 2**-8])).fold_errors, errors(np.ones(3)).fold_errors)


def test_noise_by_row_follows_its_rows_into_the_folds(rows, quick):
    X, y = rows(n=90)
    bars = np.zeros((90, 1))
    bars[next(FOLDS.split(X, y))[1]] = 6
    clean, noisy = (
        compare_edits(X, y, edits=[], test_noise=noise, **quick).fold_errors["Clean, fixed"]
        for noise in (None, bars)
    )
    assert noisy[0] > clean[0] + 0.15
    assert_allclose(noisy[1:], clean[1:])


@pytest.mark.parametrize(
    ("kernel", "noise"),
    [
        (Linear(), GaussianNoise(cov=np.full((3, 3), 0.2))),
        (
            RBF(gamma=0.2),
            GaussianNoise(cov=np.linspace(0, 0.3, 48)[:, None, None] * np.ones((3, 3))),
        ),
        (perturb.Polynomial(degree=2, gamma=0.1), GaussianNoise(relative=0.1)),
        (perturb.Matern(length_scale=3.0), 0.3),
        (perturb.RationalQuadratic(length_scale=3.0), [0.1, 0.5, 0]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_every_kernel_and_noise_shape_runs_every_arm(kernel, noise, rows, quick):
    options = quick | {"budget": 2, "cv": 2}
    table = compare_edits(
        *rows(), kernel=kernel, train_noise=0.1, test_noise=noise, **options
    ).to_frame()
    assert len(table) == 16
    assert table.error.median() < 0.25


def test_a_precomputed_matrix_gives_what_its_rows_give(rows, quick):
    X, y = rows()
    given = compare_edits(X @ X.T, y, kernel="precomputed", **quick)
    assert_allclose(given.fold_errors, compare_edits(X, y, kernel=Linear(), **quick).fold_errors)


def test_an_indefinite_kernel_is_reported_and_brings_in_the_repairs(rows, quick):
    X, y = rows()
    result = compare_edits(np.tanh(X @ X.T), y, kernel="precomputed", **quick)
    assert {"Clip", "Flip", "Shift"} <= arms(result, "edit")
    assert result.notes[0].startswith("The clean matrix is indefinite")


@pytest.mark.parametrize("noise", ["test_noise", "recorded_noise"])
def test_every_arm_counts_its_indefinite_matrices(noise, rows, quick):
    kernel = perturb.SymbolicKernel(1 - sympy.Symbol("dot") ** 2)
    options = quick | {"budget": 2, "cv": 2, noise: 0.3}
    table = compare_edits(*rows(), kernel=kernel, edits=[], **options).to_frame()
    assert {"Intercept refit", "Noisy copies"} <= set(table.edit)
    assert list(table.indefinite) == list(table.fits)


def test_only_arms_that_were_repaired_are_said_to_be(rows, quick):
    X, y = rows()
    wanted = {"none": [], "ridge": edits.Ridge(), "flip": edits.Flip()}
    result = compare_edits(np.tanh(X @ X.T), y, kernel="precomputed", edits=wanted, **quick)
    assert "Indefinite matrices were repaired by Clip after: ridge." in result.notes


@pytest.mark.parametrize(
    ("kernel", "budget", "noted"), [(None, 7, True), (None, 6, False), (perturb.Linear(), 7, False)]
)
def test_a_budget_that_leaves_gamma_untuned_is_reported(kernel, budget, noted, rows, quick):
    result = compare_edits(*rows(), kernel=kernel, edits=[], **quick | {"budget": budget})
    assert any("Only C was tuned" in note for note in result.notes) == noted


def test_chains_grids_and_names(rows, quick):
    wanted = [
        edits.Ridge(),
        edits.Ridge(),
        (edits.Truncate(), {"rank": [2]}),
        ([edits.Power(exponent=2), edits.Ridge()], {"1__alpha": [5.0]}),
    ]
    choices = compare_edits(*rows(), edits=wanted, **quick).choices.query("fold == 0")
    assert list(choices.edit[3:]) == ["Ridge", "Ridge (2)", "Truncate", "Power(exponent=2) + Ridge"]
    assert list(choices.settings[5:]) == ["rank=2", "1__alpha=5.0"]


@pytest.mark.slow
def test_arms_share_their_draws_and_jobs_change_nothing(rows, quick):
    same = {"a": edits.NoiseDraw(), "b": edits.NoiseDraw(), "nothing": edits.Ridge(alpha=0)}
    options = quick | {"edits": same, "train_noise": 1.0, "test_noise": 1.5}
    errors = compare_edits(*rows(), **options).fold_errors
    assert errors.a.equals(errors.b)
    assert errors.nothing.equals(errors["Clean, tuned"])
    assert errors.equals(compare_edits(*rows(), n_jobs=2, **options).fold_errors)
    assert not errors.equals(compare_edits(*rows(), **options | {"rng": 1}).fold_errors)


def test_crawling_fits_are_stopped_and_counted(rows, quick):
    X, y = rows()
    result = compare_edits(
        1000 * X, y[::-1].copy() * (X[:, 2] > 0), kernel=Linear(), edits=[], **quick
    )
    assert result.to_frame().unconverged.sum() > 0
    assert "reached the solver's step limit" in result.notes[-1]


@pytest.mark.slow
def test_an_arm_that_cannot_apply_to_the_kernel_says_why(rows, quick):
    X, y = rows()
    dot = sympy.Symbol("dot")
    options = quick | {"budget": 2, "cv": 2, "test_noise": 0.3, "standardise": True}
    result = compare_edits(X, y, kernel=perturb.SymbolicKernel(sympy.tanh(dot)), **options)
    assert "NoiseAwareSVC" not in arms(result, "edit")
    assert re.match("NoiseAwareSVC was left out: .*tanh.*indefinite", result.notes[0])
    mine = [edits.ExpectedGram(noise=5.0)]
    with pytest.raises(ValueError, match=r"ExpectedGram cannot apply to .*exp.*infinite"):
        compare_edits(X, y, kernel=perturb.SymbolicKernel(sympy.exp(dot)), edits=mine, **options)


def test_a_kernel_that_overflows_libsvm_is_refused(rows, quick):
    with pytest.raises(ValueError, match="too large for libsvm"):
        compare_edits(*rows(), kernel=perturb.Polynomial(degree=40), edits=[], **quick)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edits": "Ridge"}, "edits must be a list"),
        ({"edits": [edits.Ridge]}, "each of edits must be an instance"),
        ({"edits": [(edits.Ridge(), {"beta": [1]})]}, "beta"),
        ({"edits": [edits.Debias()], "test_noise": 1}, "or train_noise in compare_edits"),
        ({"cv": [([*range(40), 0], range(40, 48))] * 2, "repeats": None}, "repeats training rows"),
        ({"kernel": "rbf"}, "kernel must be a perturb kernel"),
        ({"kernel": "precomputed"}, "square"),
        ({"inner_folds": 20}, "too few for inner_folds=20"),
        ({"cv": FOLDS, "repeats": 2}, "repeats cannot"),
        ({"cv": [(range(40), range(40, 48))], "repeats": None}, "two folds or more"),
        ({"class_weight": {0: 0}}, "no weight"),
        ({"test_noise": np.ones((47, 3))}, "test_noise has a std of shape"),
        ({"test_noise": 1, "copies": 1000}, "fewer copies"),
        ({"margin": 0}, "margin must be"),
        ({"margin": 2}, "0.01 for one point"),
        ({"recorded_noise": np.ones((47, 3))}, "recorded_noise has a std of shape"),
        ({"recorded_noise": 1, "train_noise": 1}, "give one kind"),
        ({"recorded_noise": 1, "test_noise": 1}, "give one kind"),
        ({"recorded_noise": 1, "kernel": "precomputed"}, "recorded_noise needs input rows"),
        ({"budget": 1}, "budget must be at least 2"),
    ],
)
def test_bad_input_is_named(options, message, rows, quick):
    with pytest.raises((TypeError, ValueError), match=message):
        compare_edits(*rows(), **quick | options)


def test_too_many_rows_are_refused(rows):
    with pytest.raises(ValueError, match="at most 3,000"):
        compare_edits(*rows(n=3001))
