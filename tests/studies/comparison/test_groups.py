import numpy as np
import pytest
from scipy import stats

from perturb import compare_edits
from perturb.edits import EntryNoise
from perturb.studies.comparison.splits import Split

PATIENTS = np.repeat(np.arange(30), 3)


def test_replicates_never_meet_across_an_outer_or_an_inner_fold(quick, monkeypatch):
    """The labels are chance, so only a patient's other samples can give them away."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((30, 6))[PATIENTS] + 0.01 * rng.standard_normal((90, 6))
    options = quick | {"edits": [], "repeats": 2, "C": 100}
    assert compare_edits(X, PATIENTS % 2, **options).to_frame()["error"].max() < 0.2

    shared, inner = [], Split.inner

    def watched(split, fitted, held, seed):
        patients = PATIENTS[split.index]
        shared.append(np.intersect1d(patients[fitted], patients[held]).size)
        assert (np.bincount(patients) % 3 == 0).all()  # the outer fold holds whole patients
        return inner(split, fitted, held, seed)

    monkeypatch.setattr(Split, "inner", watched)
    grouped = compare_edits(X, PATIENTS % 2, groups=PATIENTS, **options)
    assert len(shared) >= 12  # the inner folds of six outer ones
    assert not any(shared)
    assert grouped.to_frame()["error"].min() > 0.3


def test_too_few_groups_for_the_inner_folds_are_refused(quick):
    X, y = np.random.default_rng(0).standard_normal((90, 2)), np.arange(90) % 2
    with pytest.raises(ValueError, match="too few groups for inner_folds=3"):
        compare_edits(X, y, groups=PATIENTS // 10, **quick | {"inner_folds": 3})


def test_a_class_of_one_group_keeps_its_weight_where_no_fit_can_see_it(quick):
    y = np.where(PATIENTS == 0, 2, PATIENTS % 2)
    X = np.random.default_rng(0).normal(10 * y[:, None], 0.1, (90, 2))
    result = compare_edits(X, y, groups=PATIENTS, class_weight={2: 9}, edits=[], **quick)
    # Its 3 rows are the only mistakes, in a fold with 27 others.
    assert sorted(result.fold_errors["Clean, tuned"]) == pytest.approx([0, 0, 0.5])


def test_replicates_that_tie_are_one_row_of_evidence(quick):
    patients = np.repeat(np.arange(40), 10)
    X, y = np.random.default_rng(0).normal(10 * (patients % 2), 0.1)[:, None], patients % 2
    alone, grouped = (
        compare_edits(X, y, groups=groups, edits=[], **quick | {"cv": 5}).to_frame().iloc[0]
        for groups in (None, patients)
    )
    assert [alone.least_margin, grouped.least_margin] == pytest.approx([3 / 400, 3 / 40])


def test_reshuffling_the_same_few_groups_adds_no_certainty(quick):
    sites, y = np.arange(100) // 20, np.arange(100) % 2
    X = np.random.default_rng(0).normal(y[:, None], 1, (100, 2))
    options = quick | {"cv": 5, "groups": sites, "edits": EntryNoise(std=9.0)}
    result = compare_edits(X, y, **options | {"repeats": 4})
    differences = result.fold_errors.iloc[:, -1] - result.fold_errors["Clean, tuned"]
    half_width = stats.t.ppf(0.975, 4) * np.sqrt((1 / 5 + 1 / 4) * differences.var())
    arm = result.to_frame().iloc[-1]
    assert arm.ci_high - arm.diff_vs_tuned == pytest.approx(half_width)
