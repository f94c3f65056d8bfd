import numpy as np
from matplotlib.figure import Figure
from sklearn.linear_model import LinearRegression
from sklearn.svm import SVC

from perturb import measure_error, run_study

RNG = np.random.default_rng(0)
RARE = np.where(np.arange(250) % 8 == 0, "ill", "well")
X = RNG.standard_normal((250, 2)) + 1.5 * (RARE == "ill")[:, None]
QUICK = {"cv": 2, "draws": 10, "rng": 0, "skip": ["curve", "edits", "check"]}


def test_the_report_gives_each_class_and_the_flips_at_the_largest_level():
    model = SVC(kernel="linear", class_weight="balanced")
    results = run_study(model, X, RARE, test_noise=0.1, tolerance=0.05, **QUICK)
    budget = results.data["budget"]
    there = measure_error(model, X, RARE, test_noise=0.1 * budget["largest_level"], cv=2, rng=0)
    measured = there.to_frame().groupby("label")["error"].mean()
    np.testing.assert_allclose(results.tables["budget_classes"].level_error, measured, atol=0.015)
    assert abs(budget["level_flip_rate"] - there.flip_rate) < 0.005
    assert f"{budget['level_flip_rate']:.1%} of the labels flip" in results._page.html


def test_a_winner_is_named_only_outside_the_uncertainty():
    def finding(weights):
        results = run_study(
            LinearRegression(), X, X @ weights, test_noise=0.5, tolerance=2, **QUICK
        )
        assert results.plot("budget", Figure().subplots()).get_xlabel() == "Measured cost in RMSE"
        return next(
            text for text in results.findings if "feature's added" in text or "costs most" in text
        )

    assert finding([1, 3]).startswith("Added noise costs most on x1: a measured")
    assert finding([1, 1]).startswith("No feature's added noise clearly costs most")
