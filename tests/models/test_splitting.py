from typing import ClassVar

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, GroupKFold, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC

from perturb import BatchNoise, measure_error
from perturb.error.problem import make_problem
from perturb.models.splitting import LeakageWarning, make_folds


def test_grouped_folds_are_stratified_whatever_the_seed():
    groups = np.repeat(np.arange(30), 3)
    X, y, first_folds = np.zeros((90, 1)), groups < 10, set()
    for seed in range(10):
        folds = make_folds(5, X, y, groups, seed=seed)
        assert [y[test].sum() for _, test in folds] == [6] * 5
        first_folds.add(tuple(folds[0][1]))
    assert len(first_folds) == 10


GROUPS = np.repeat(np.arange(30), 4)
# The first feature names the row's group, so that a fit can see which groups it has met.
X = np.column_stack([GROUPS, np.random.default_rng(0).normal(size=120)])


class Spy(ClassifierMixin, BaseEstimator):
    """Records, for each set of rows that it scores, the share from groups that it was fitted on."""

    scored: ClassVar[list] = []

    def __init__(self, unused=0):
        self.unused = unused

    def fit(self, X, y):
        self.classes_, self.groups_ = np.unique(y), np.unique(X[:, 0])
        return self

    def predict_proba(self, X):
        self.scored.append(np.isin(X[:, 0], self.groups_).mean())
        logits = np.outer(X[:, 1], np.arange(len(self.classes_)))
        return softmax(logits, axis=1)

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


def search(model=None, **options):
    return GridSearchCV(model or Spy(), {}, error_score="raise", **options)


@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        (search(), 2),
        (search(cv=GroupKFold(2)), 2),
        (OneVsRestClassifier(search()), 3),
        (OneVsOneClassifier(search()), 3),
        (BaggingClassifier(search(cv=3), n_estimators=2, random_state=0), 2),
        (BaggingClassifier(make_pipeline(FunctionTransformer(), search(cv=2)), n_estimators=2), 2),
        (TunedThresholdClassifierCV(Spy(), cv=0.3), 2),
        (search(CalibratedClassifierCV(Spy(), cv=2), cv=2), 2),
        (StackingClassifier([("spy", Spy())]), 2),
        (VotingClassifier([("stack", StackingClassifier([("spy", Spy())]))]), 2),
    ],
    ids=range(10),
)
def test_no_fold_inside_a_model_splits_a_group(model, n_classes, monkeypatch):
    monkeypatch.setattr(Spy, "scored", [])
    measure_error(model, X, GROUPS % n_classes, groups=GROUPS, cv=2, draws=1)
    assert len(Spy.scored) > 4
    assert not any(Spy.scored)


def test_a_wrapper_that_may_resample_and_does_not_route_groups_is_refused():
    class Wrapper(Spy):
        pass

    with pytest.raises(ValueError, match="unused__cv splits rows inside Wrapper"):
        measure_error(Wrapper(search()), X, GROUPS % 2, groups=GROUPS)
    with pytest.raises(ValueError, match="spy__cv splits rows inside StackingClassifier"):
        measure_error(StackingClassifier([("spy", search())]), X, GROUPS % 2, groups=GROUPS)


def test_a_frozen_search_is_left_as_it_is():
    frozen = FrozenEstimator(GridSearchCV(SVC(), {"C": [1]}).fit(X, GROUPS % 2))
    result = measure_error(frozen, X, GROUPS % 2, groups=GROUPS, draws=1)
    assert (result.error, frozen.estimator.cv) == (np.mean(frozen.predict(X) != GROUPS % 2), None)


def batch_question(batches):
    noise = BatchNoise(std=5.0, batches=batches)
    rows = np.random.default_rng(1).normal(size=(120, 4))
    return {"X": rows, "y": batches % 2, "train_noise": noise, "test_noise": noise}


def test_default_folds_keep_batches_whole():
    result = measure_error(SVC(), **batch_question(np.arange(120) // 6), draws=20, rng=0)
    assert abs(result.error - 0.5) < 4 * result.stderr


def test_batches_and_groups_are_both_kept_whole():
    batches, groups = np.arange(120) // 6, np.arange(120) % 60
    for train, test in make_problem(**batch_question(batches), groups=groups).folds:
        assert not any(np.isin(codes[train], codes[test]).any() for codes in (batches, groups))


def test_groups_that_hold_whole_batches_keep_their_folds():
    question, groups = batch_question(GROUPS), -(GROUPS // 2)
    with_noise, without = (
        make_problem(**question, groups=groups),
        make_problem(X, GROUPS % 2, groups=groups),
    )
    assert np.array_equal(with_noise.scored, without.scored)


def test_too_few_batches_are_warned_of_and_the_advice_works():
    question = batch_question(np.arange(120) // 30)
    with pytest.warns(LeakageWarning, match="too few separate batches for 5 folds"):
        make_problem(**question)
    assert len(np.unique(make_problem(**question, cv=2).groups)) == 4


def test_batches_on_one_side_cannot_leak_and_leave_the_folds_alone():
    assert make_problem(**batch_question(GROUPS) | {"test_noise": None}).groups is None
