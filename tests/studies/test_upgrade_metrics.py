"""`upgrade_gain` for regressors, scores and groups, against closed forms."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.special import ndtr
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.svm import SVC

from perturb import upgrade_gain

QUICK = {"by_feature": False, "rng": 0}


class LeastSquares(RegressorMixin, BaseEstimator):
    """At a fraction of scikit-learn's overhead."""

    def fit(self, X, y):
        self.weights_ = np.linalg.lstsq(X, y)[0]
        return self

    def predict(self, X):
        return X @ self.weights_


@pytest.mark.parametrize("scoring", [None, "r2"])
def test_a_regressor_gains_what_attenuation_gives_back(scoring):
    """With y = 30 x + e and noise σ on x, the least squared error is 900 σ² / (1 + σ²) + Var e."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1000, 2))
    y, groups = 30 * X[:, 0] + 15 * rng.standard_normal(1000), np.arange(1000) // 4
    X += 0.6 * rng.standard_normal(X.shape)
    options = {"groups": groups, "scoring": scoring}
    result = upgrade_gain(LeastSquares(), X, y, noise=0.6, cv=2, **options, rng=0)
    before, after = (900 * std**2 / (1 + std**2) + 225 for std in (0.6, 0.3))
    wanted = (before - after) / 1125 if scoring else before**0.5 - after**0.5
    assert result.gain == pytest.approx(wanted, rel=0.2)
    assert result.interval[0] < wanted < result.interval[1]
    assert (result.reliable, result.best_feature) == (True, "x0")
    folds = GroupKFold(2, shuffle=True, random_state=0)
    recorded = cross_val_score(LeastSquares(), X, y, groups=groups, cv=folds).mean()
    assert result.score == pytest.approx(recorded)
    ax = result.plot(Figure().subplots())
    assert ax.get_ylabel() == ("R²" if scoring else "RMSE, in the units of y")
    assert ax.lines[0].get_ydata()[-1] == pytest.approx(result.score if scoring else result.error)


def test_a_targets_error_bars_are_one_more_instrument():
    rng = np.random.default_rng(0)
    X, bars = rng.standard_normal((500, 2)), rng.uniform(0.05, 0.2, 500)
    y = X[:, 0] + rng.normal(0, 0.02, 500) + rng.normal(0, bars)
    X += 0.05 * rng.standard_normal(X.shape)
    options = {"noise": 0.05, "target_noise": bars, "cv": 2, "rng": 0}
    result = upgrade_gain(LeastSquares(), X, y, scale=0, **options)
    assert result.upgraded_interval[0] < 0.02 < result.upgraded_interval[1] < result.error / 2
    assert (result.feature_names, result.best_feature) == (("x0", "x1", "target"), "target")
    features_alone = upgrade_gain(LeastSquares(), X, y, scale=[0, 0], **options)
    assert features_alone.upgraded_error == pytest.approx(np.mean(bars**2) ** 0.5, rel=0.1)
    worse = upgrade_gain(LeastSquares(), X, y, scale=[1, 1, 2], **options)
    assert worse.upgraded_error == pytest.approx((4 * np.mean(bars**2) + 0.003) ** 0.5, rel=0.1)


def test_the_gain_in_auc_is_the_binormal_one():
    rng = np.random.default_rng(0)
    y = rng.random(500) < 0.25
    X = rng.normal(2.0 * y, np.hypot(1, 0.8))[:, None]
    result = upgrade_gain(SVC(kernel="linear"), X, y, noise=0.8, scoring="roc_auc", cv=2, **QUICK)
    before, after = (ndtr(2 / np.sqrt(2 * (1 + std**2))) for std in (0.8, 0.4))
    assert result.gain == result.upgraded_score - result.score
    assert result.gain == pytest.approx(after - before, abs=0.015)
    assert result.upgraded_error < result.error < 0.25
