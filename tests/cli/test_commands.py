import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import perturb
from perturb.cli import main
from perturb.expectations.polynomial import LinearExpectations


def printed_json(capsys, *arguments):
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_help_and_import_load_no_heavy_library():
    program = (
        "import sys, perturb.cli\n"
        "try: perturb.cli.main(['study', '--help'])\n"
        "finally: print({'numpy', 'sympy', 'matplotlib'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "--noise-percent" in output
    assert output.endswith("set()\n")


@pytest.mark.slow
def test_computing_loads_no_sympy_matplotlib_or_numba():
    names = set(perturb.__all__) - {"derive", "Derivation", "SymbolicKernel", "Verification"}
    program = (
        f"import sys; from perturb import edits, {', '.join(names)}\n"
        "print({'sympy', 'matplotlib', 'numba'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_check_exits_with_1_when_a_formula_is_wrong(monkeypatch, capsys):
    arguments = ["check", "--max-rows", "8", "--kernel", "linear", "--jobs", "1"]
    assert main(arguments) == 0
    assert "formulas agree" in capsys.readouterr().out
    right = LinearExpectations.diagonal
    monkeypatch.setattr(
        LinearExpectations, "diagonal", lambda self, a: right(self, a.scale_noise(1.3))
    )
    assert main(arguments) == 1
    assert "DISAGREE" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("kernel", "title", "family"),
    [
        ("poly", "polynomial", "Polynomial"),
        ("matern", "Matérn", "Matern"),
        ("rq", "rational quadratic", "RationalQuadratic"),
        ("1/(1 + r2)", "1/(1 + r2)", "SymbolicKernel"),
    ],
)
def test_every_kernel_can_be_named(kernel, title, family, capsys):
    found = printed_json(capsys, "check", "--kernel", kernel, "--max-rows", 6, "--jobs", 1)
    assert found["passed"]
    assert found["checks"][title]["kernel"].startswith(f"{family}(")
    assert found["data"]["rows_used"] == 6
    assert any("subsample of 6 of the 683 rows" in line for line in found["findings"])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--noise", "0.5"], lambda X: [0.5, 0.5]),
        (["--noise", "0.5,2"], lambda X: [0.5, 2]),
        (["--noise", '"b, raw=2"'], lambda X: [0, 2]),
        (["--noise-percent", "10"], lambda X: 0.1 * np.sqrt((X**2).mean(axis=0))),
        (["--noise-spread", "3"], lambda X: 3 * X.std(axis=0)),
    ],
)
def test_each_way_to_state_the_noise(options, expected, tmp_path, capsys):
    X = np.random.default_rng(0).normal(5, 2, (12, 2))
    table = pd.DataFrame(X, columns=["a", "b, raw"]).assign(label=["x", "y"] * 6)
    table.to_csv(tmp_path / "t.csv", index=False)
    data = printed_json(capsys, "check", tmp_path / "t.csv", "--jobs", 1, *options)["data"]
    assert data["features"]["noise"] == pytest.approx(expected(X))
    assert "added on top" in data["noise"]
    assert any("dwarfs" in warning for warning in data["warnings"]) == ("--noise-spread" in options)


def test_inspect_says_what_was_read(awkward_table, capsys):
    found = printed_json(capsys, "inspect", awkward_table, "--errors", "{}_err", "--drop", "=1*")
    assert (found["rows"], found["label"], sorted(found["classes"].values())) == (
        60,
        "class",
        [20, 40],
    )
    assert [feature["feature"] for feature in found["features"]] == [
        "<img src=x onerror=f()>",
        "$\\frac{$",
    ]
    assert main(["inspect", str(awkward_table)]) == 0
    assert "--errors" in capsys.readouterr().out


def test_edits_saves_a_verdict_for_every_arm(awkward_table, tmp_path, capsys):
    options = ["--repeats", 1, "--folds", 2, "--jobs", 1, "--kernel", "linear", "--out", tmp_path]
    found = printed_json(capsys, "edits", awkward_table, *options)
    table = pd.read_csv(tmp_path / "edits.csv")
    assert set(table.kind) == {"edit", "control"}
    assert found["findings"][0] == found["edits"]["summary"]
    assert (tmp_path / "edits.png").is_file()


@pytest.mark.slow
def test_edits_adds_no_noise_to_recorded_rows(awkward_table, tmp_path, capsys):
    options = ["--repeats", 1, "--folds", 2, "--jobs", 1, "--kernel", "linear", "--out", tmp_path]
    recorded = ["--errors", "{}_err", "--recorded", "--margin", 0.4]
    found = printed_json(capsys, "edits", awkward_table, *recorded, *options)
    table = pd.read_csv(tmp_path / "edits.csv").set_index("edit")
    data = perturb.read_table(awkward_table, errors="{}_err")
    same = {"cv": 2, "repeats": 1, "standardise": True, "kernel": perturb.Linear()}
    plain = perturb.compare_edits(data.X, data.y, edits=[], **same).fold_errors.mean()
    assert table.error["Clean, tuned"] == pytest.approx(plain["Clean, tuned"])
    assert {"Posterior Gram", "Shrunk values"} <= set(table.index)
    assert "within 40 points" in found["edits"]["summary"]
    page = (tmp_path / "report.html").read_text()
    assert "already hold this noise" in page
    assert "added on top" not in page


@pytest.mark.parametrize(
    ("options", "message"),
    [("", "needs the size of the noise"), ("--noise 1 --noise-on test", "drop --noise-on")],
)
def test_recorded_noise_needs_a_size_and_has_no_side(options, message, tmp_path, capsys):
    assert main(["edits", "--recorded", *options.split(), "--out", str(tmp_path)]) != 0
    assert message in capsys.readouterr().err


def test_the_few_error_bars_that_dwarf_a_feature_are_named(tmp_path, capsys):
    table = pd.DataFrame({"a": np.arange(40) % 7 / 3, "a_err": 0.1, "label": list("xy") * 20})
    table.loc[[3, 20], "a_err"] = 30, 40
    table.to_csv(tmp_path / "t.csv", index=False)
    options = "--errors {}_err --kernel linear --jobs 1"
    data = printed_json(capsys, "check", tmp_path / "t.csv", *options.split())["data"]
    assert "comes from 2 rows: 22, 5." in data["warnings"][-1]


@pytest.mark.slow
def test_a_small_class_that_the_model_loses_is_warned_of(tmp_path, capsys):
    labels = np.array(list("xxxxyyyyz") * 6)
    table = pd.DataFrame({"a": np.random.default_rng(0).normal(5 * (labels == "x"))})
    table.assign(label=labels).to_csv(tmp_path / "t.csv", index=False)
    options = "--kernel linear --noise-on test --levels 1 --draws 4 --folds 2 --jobs 1"
    assert main(["study", str(tmp_path / "t.csv"), *options.split(), "--out", str(tmp_path)]) == 0
    assert "smaller classes wrong: z. If they matter" in capsys.readouterr().out


@pytest.mark.slow
def test_a_model_no_better_than_guessing_is_warned_of(tmp_path, capsys):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(40, 2)), columns=["a", "b"]).assign(
        label=list("xxxy") * 10
    )
    table.to_csv(tmp_path / "t.csv", index=False)
    options = "--kernel linear --noise-on test --levels 1 --draws 4 --folds 2 --jobs 1 --no-scale"
    assert (
        main(["study", str(tmp_path / "t.csv"), *options.split(), "--out", str(tmp_path / "out")])
        == 0
    )
    output = capsys.readouterr().out
    assert "no better than always guessing the majority class (25.00%)" in output
    assert "No noise was stated" in output
