"""The pages in derivations/ are what their scripts write."""

import runpy
from pathlib import Path

import pytest
import sympy as sp

from perturb.symbolic.derive.generating import M_1, generating_steps
from perturb.symbolic.symbols import r2, t, u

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
    lines = [line for step in generating_steps(r2) for line in step.equations]
    D, square = lines[:2]
    left = sp.sympify(square.label, {"e": sp.Symbol("e")})
    assert sp.cancel(left - square.expr.subs("D", D.expr)) == 0
    one_noisy, moved, joint = (line.expr for line in lines[-3:])
    moved = moved.replace(M_1, lambda a, b: one_noisy.xreplace({t: a, u: b}))
    point = {"t": -0.3, "u": -0.8, "sigma": 0.6, "d": 3, "r2": 1, "r2_xz": 2, "r2_yz": 1.5}
    assert float(moved.subs(point)) == pytest.approx(float(joint.subs(point)), rel=1e-12)
