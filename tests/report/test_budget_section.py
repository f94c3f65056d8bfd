import numpy as np
from sklearn.linear_model import LinearRegression
from sklearn.svm import SVC

from perturb import measure_error, noise_budget
from perturb._plotting import new_axes
from perturb._records import encode
from perturb.report.budget import budget_finding, budget_section
from perturb.report.page import Plot
from perturb.studies.budget import saved_budget

RNG = np.random.default_rng(0)
RARE = np.where(np.arange(250) % 8 == 0, "ill", "well")
X = RNG.standard_normal((250, 2)) + 1.5 * (RARE == "ill")[:, None]


def test_the_report_gives_each_class_and_the_flips_at_the_largest_level():
    model = SVC(kernel="linear", class_weight="balanced")
    budget = noise_budget(model, X, RARE, test_noise=0.1, cv=2, tolerance=0.05)
    sentence, table = budget_section(encode(saved_budget(budget))).blocks[-1].blocks
    there = measure_error(model, X, RARE, test_noise=0.1 * budget.largest_level, cv=2, rng=0)
    measured = there.to_frame().groupby("label")["error"].mean()
    np.testing.assert_allclose(table.frame["level_error"], measured, atol=0.015)
    assert abs(budget.level_flip_rate - there.flip_rate) < 0.005
    assert f"{budget.level_flip_rate:.1%} of the calls flip" in sentence


def test_a_winner_is_named_only_outside_the_uncertainty():
    def finding(weights):
        options = {"test_noise": 0.5, "cv": 2, "draws": 10, "rng": 0, "tolerance": 2}
        saved = encode(saved_budget(noise_budget(LinearRegression(), X, X @ weights, **options)))
        (plot,) = (block for block in budget_section(saved).blocks if isinstance(block, Plot))
        plot.draw(ax := new_axes())
        assert ax.get_xlabel() == "Measured cost in RMSE"
        return budget_finding(saved)

    assert finding([1, 3]).startswith("Added noise costs most on x1: a measured")
    assert finding([1, 1]).startswith("No feature's added noise clearly costs most")
