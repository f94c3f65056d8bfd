"""What a command advises works when it is followed."""

import re

import numpy as np
import pandas as pd
import pytest

from perturb import SavedResults
from perturb.cli import main
from perturb.cli.options import make_parser
from perturb.cli.sample import read_sample

QUICK = "--noise 0.5 --noise-on test --draws 2 --jobs 1 --skip curve,budget,edits,check"
CLASSES = "--features crp,alt --model logistic --label"


@pytest.fixture
def path(tmp_path):
    rng, rows = np.random.default_rng(0), np.arange(60)
    pd.DataFrame(
        {
            "crp": rng.normal(2 * (rows % 2)),
            "alt": rng.normal(size=60),
            "urea": np.where(rows == 7, np.nan, rng.normal(size=60)),
            "dose": np.where(rows < 8, rng.normal(size=60), np.nan),
            "ward": [f"W{row // 20}" for row in rows],
            "patient": [f"P{row // 6}" for row in rows],
            "status": np.where(rows % 2, "ill", "well"),
            "rare": np.where(rows < 4, "yes", "no"),
        }
    ).to_csv(tmp_path / "clinic.csv", index=False)
    return tmp_path / "clinic.csv"


@pytest.mark.parametrize(
    "options",
    [
        f"{CLASSES} status --groups ward",
        f"{CLASSES} rare",
        f"{CLASSES} rare --folds 2",
        f"{CLASSES} status --groups patient --max-rows 10",
        f"{CLASSES} status --features urea --gaps keep",
        "--features crp,alt --model ridge --target dose",
    ],
)
def test_the_option_that_an_error_gives_ends_it(options, path, capsys, monkeypatch):
    monkeypatch.setattr(SavedResults, "save", lambda *_: None)  # drawing takes most of the time
    command = ["study", str(path), *f"{options} {QUICK}".split(), "--out", str(path.parent / "out")]
    assert main(command) == 2
    advice = re.search(r"give (--\S+) ([\w-]+)", capsys.readouterr().err)
    assert main([*command, *advice.groups()]) == 0


@pytest.mark.parametrize("max_rows", [3000, 5000])
@pytest.mark.parametrize("groups", [[], ["--groups", "patient"]])
def test_more_rows_for_edits_never_pass_the_comparisons_limit(max_rows, groups, tmp_path):
    rows = np.arange(5000)
    table = {"a": np.sin(rows), "patient": rows // 7, "label": np.where(rows < 35, "x", "y")}
    pd.DataFrame(table).to_csv(tmp_path / "t.csv", index=False)
    options = ["--features", "a", "--max-rows", str(max_rows), "--out", "unused", *groups]
    args = make_parser().parse_args(["edits", str(tmp_path / "t.csv"), *options])
    assert 2980 <= read_sample(args)[2].rows_used <= 3000
