import json

import pytest

from perturb.cli import main


@pytest.mark.parametrize(
    ("formula", "code", "word"),
    [("dot", 0, "correct"), ("dot + sigma^2", 1, "wrong"), ("dot*cos(2*pi*d)", 3, "undecided")],
)
def test_each_verdict_has_its_own_exit_code(formula, code, word, capsys):
    assert main(["verify", "linear", "--mean", formula]) == code
    assert capsys.readouterr().out.startswith(f"mean: {word}")


def test_json_holds_every_verdict(capsys):
    arguments = ["--mean", "dot", "--result", "diagonal_mean=sqrt(-1 - sigma)", "--json"]
    assert main(["verify", "linear", *arguments]) == 1
    found = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert (found["correct"], found["verdicts"]["mean"]["correct"]) == (False, True)
    assert found["verdicts"]["diagonal_mean"]["counterexample"]["d"] == 3


@pytest.mark.parametrize(
    "arguments",
    [[], ["--result", "dot"], ["--mean", "dot", "--result", "mean=dot"], ["--mean", "len(dot)"]],
)
def test_bad_input_is_one_line(arguments, capsys):
    assert main(["verify", "linear", *arguments]) == 2
    assert capsys.readouterr().err.count("\n") == 1
