"""The pages in derivations/ are what their scripts write."""

import runpy
from pathlib import Path

import pytest
import sympy as sp

from perturb import derive

FOLDER = Path(__file__).parents[2] / "derivations"
SCRIPTS = sorted(path for path in FOLDER.glob("*.py") if path.stem != "narration")


@pytest.mark.slow
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_the_page_is_current(script, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    written = runpy.run_path(str(script))["markdown"]
    saved = script.with_suffix(".md").read_text(encoding="utf-8")
    assert written == saved, f"run python derivations/{script.name}"


def test_every_family_has_a_script():
    families = {"linear", "polynomial", "rbf", "matern", "rational_quadratic", "own_kernel"}
    families |= {"fidelity", "statistic", "unbiased"}
    assert {script.stem for script in SCRIPTS} >= families


def test_the_steps_that_no_result_rests_on_are_true():
    steps = derive("exp(dot/3 - r2)").steps[1:4]
    (D, square, rule), *applications = (step.equations for step in steps)
    assert sp.cancel(square.left - square.expr.subs("D", D.expr)) == 0
    point, scale = {"x": 0.7, "x'": 0.7, "y": -0.4, "sigma": 0.6, "s": 0.6}, 1
    for abc, mean in applications:
        values = point | dict(zip("abc", abc.expr.subs(point), strict=True))
        expected = scale * rule.expr.subs("D", D.expr).subs(values)
        assert float(mean.expr.subs(point)) == pytest.approx(float(expected), rel=1e-12)
        scale = D.expr.subs(values) ** -0.5
