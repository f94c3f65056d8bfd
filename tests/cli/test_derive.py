import json
import re

import pytest
from matplotlib.mathtext import MathTextParser

from perturb import RBF, derive
from perturb.cli import main
from perturb.symbolic.printing import as_text


def printed(capsys, *arguments):
    assert main(["derive", *arguments]) == 0
    return capsys.readouterr().out


def test_text_fits_a_terminal_and_loses_nothing(capsys):
    text = printed(capsys, "rbf")
    assert text.isascii() and "`" not in text
    assert max(map(len, text.splitlines())) <= 88
    covariance = as_text(derive(RBF()).results["covariance"])
    assert "".join(covariance.split()) in "".join(text.split())


def test_json(capsys):
    saved = json.loads(printed(capsys, "rbf", "--gamma", "0.5", "--json"))
    assert saved["results"]["mean"] == str(derive(RBF()).mean)
    assert (saved["method"], saved["parameters"]) == ("exact", {"gamma": 0.5})
    assert saved["steps"][0]["equations"][0] == {"label": "k(x, y)", "expr": "exp(-gamma*r2)"}


@pytest.mark.parametrize(
    ("formula", "code"), [(r"x^\top y", 0), ("2*dot", 1), ("dot +", 2), ("dot*cos(2*pi*d)", 3)]
)
def test_each_verdict_has_its_own_exit_code(formula, code):
    assert main(["verify", "linear", "--mean", formula]) == code


def test_markdown_formulas_parse(capsys):
    formulas = printed(capsys, "linear", "--markdown").split("$$")[1::2]
    assert len(formulas) > 15
    for formula in formulas[:12]:
        assert MathTextParser("path").parse(f"${formula.strip()}$").width > 0


def test_noise_parameters_and_a_general_profile(capsys):
    assert "trace(Sigma_x*Sigma_y)" in printed(capsys, "linear", "--noise", "full")
    assert "1 + 4*g*sigma^2" in printed(capsys, "exp(-g*r2)", "--parameter", "g=0.5")
    assert "2*sigma^2*(d*f_1 + 2*r2*f_2)" in printed(capsys, "f(r2)")
    assert main(["verify", "linear", "--noise", "diagonal", "--mean", "sum(x*y)"]) == 0
    assert main(["derive", "matern", "--noise", "full"]) == 2
    assert "linear and RBF kernels only" in capsys.readouterr().err
    assert main(["derive", "rbf", "--parameter", "g=1"]) == 2
    assert "is for an expression" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("arguments", ["rbf", "exp(-r2^2)", "exp(dot)", "rbf --noise full"])
def test_latex_prose_is_escaped(arguments, capsys):
    latex = printed(capsys, *arguments.split(), "--latex")
    prose = re.sub(r"\\\[.*?\\\]|\$.*?\$", "", latex, flags=re.DOTALL)
    assert not re.search(r"(?<!\\)[_^&#%`<>]", prose)
    assert latex.count("{") == latex.count("}")
