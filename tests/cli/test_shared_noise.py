"""--bias, --batch-noise and --batches, and the same noise in `run_study`."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from perturb import (
    BatchNoise,
    Bias,
    CustomNoise,
    GaussianNoise,
    SavedResults,
    load_results,
    measure_error,
    read_table,
    run_study,
)
from perturb.cli import main
from perturb.cli.options import make_parser
from perturb.cli.sample import read_sample

QUICK = ["--kernel", "rbf", "--draws", "8", "--folds", "2", "--skip", "curve", "--jobs", "1"]
SLOW = ["curve", "budget", "edits", "check"]


@pytest.fixture
def path(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"mass": rng.normal(size=80), "age": rng.uniform(1, 9, 80)})
    frame["site"], frame["run"] = rng.choice(["north", "south"], 80), np.arange(80) % 4
    frame["class"] = np.where(frame.mass + rng.normal(0, 0.5, 80) > 0, "a", "b")
    frame.to_csv(tmp_path / "runs.csv", index=False)
    return tmp_path / "runs.csv"


def sample_of(path, *options):
    args = make_parser().parse_args(["study", str(path), *options, "--out", "unused"])
    return read_sample(args)[:2]


def stated_line(results):
    return next(line for line in results.data["models"][0]["curve"] if line["level"] == 1)


@pytest.mark.slow
def test_the_study_measures_the_noise_that_it_names(path, tmp_path):
    options = ["--noise", "0.2", "--bias", "mass=-0.4", "--batch-noise", "30%", "--batches", "run"]
    assert main(["study", str(path), *options, *QUICK, "--out", str(tmp_path / "out")]) == 0
    results, data = load_results(tmp_path / "out"), read_table(path, batches="run")
    assert data.feature_names == ["mass", "age", "site=north", "site=south"]
    noise = GaussianNoise(std=[0.2, 0.2, 0, 0]) + Bias(shift=[-0.4, 0, 0, 0])
    noise += BatchNoise(relative=[0.3, 0.3, 0, 0], batches=data.batches)
    model, sides = (
        make_pipeline(StandardScaler(), SVC()),
        {"train_noise": noise, "test_noise": noise},
    )
    measured = measure_error(model, data.X, data.y, **sides, cv=2, draws=8, rng=0)
    assert stated_line(results)["measured"] == pytest.approx(measured.error)
    assert results.data["models"][0]["check"]["passed"]
    page = (tmp_path / "out" / "report.html").read_text()
    for words in ("including a bias and batch offsets", "bias adds -0.4 on", "30% of each value"):
        assert words in page
    assert "They are for independent Gaussian noise alone" in page
    assert "<code>--noise-on</code> test" in page
    assert all(
        "independent Gaussian" in results.data[part]["skipped"] for part in ("budget", "edits")
    )


@pytest.mark.parametrize("batches", [40, 2])
def test_the_default_folds_keep_batches_whole_or_the_report_says_not(batches, tmp_path, capsys):
    """Each batch holds one class and there is no signal, so only a leak beats guessing."""
    rng, run = np.random.default_rng(0), np.arange(160) % batches
    frame = pd.DataFrame(rng.normal(size=(160, 6)), columns=list("abcdef"))
    frame.assign(run=run, label=np.where(run % 2, "x", "y")).to_csv(tmp_path / "t.csv", index=False)
    options = ["--batch-noise", "5", "--batches", "run", *QUICK, "--skip", ",".join(SLOW), "--json"]
    options += ["--folds", "5", "--out", str(tmp_path / "out")]
    assert main(["study", str(tmp_path / "t.csv"), *options]) == 0
    found = json.loads(capsys.readouterr().out)
    assert any("batch" in text for text in found["data"]["warnings"]) == (batches == 2)
    if batches == 40:
        assert found["data"]["groups"] == {"name": "run", "count": 40}
        line = found["models"][0]["curve"][1]
        assert line["measured"] == pytest.approx(0.5, abs=4 * line["stderr"])


def test_the_check_samples_the_batches(path, capsys):
    options = ["--batch-noise", "0.5", "--batches", "run", "--max-rows", "12", "--draws", "2000"]
    assert main(["check", str(path), *options, "--kernel", "rbf", "--jobs", "1", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (
        found["checks"]["RBF"]["conclusive"] and "each batch (4 in 'run')" in found["data"]["noise"]
    )
    assert found["data"]["features"]["noise"] == [0.5, 0.5, 0, 0]


def test_no_other_noise_is_assumed_and_per_cent_on_a_logarithm_is_a_shift(path):
    _, rows = sample_of(path, "--bias", "10%", "--log", "age", "--drop", "site,run")
    assert not rows.var.any()
    moved = rows.X + rows.shift
    np.testing.assert_allclose(moved[:, 0], 1.1 * rows.X[:, 0])
    np.testing.assert_allclose(np.exp(moved[:, 1]), 1.1 * np.exp(rows.X[:, 1]))


def test_a_subsample_keeps_each_rows_batch(path):
    data, rows = sample_of(path, "--batch-noise", "1", "--batches", "run", "--max-rows", "50")
    assert len(data.y) < 80
    np.testing.assert_array_equal(rows.batches[0].codes, (data.row_numbers - 2) % 4)


@pytest.mark.parametrize("has_changed", [False, True])
def test_a_run_resumes_only_while_the_batches_are_the_same(has_changed, path, monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(SavedResults, "save", interrupt)
    options = "--batch-noise 1 --batches run --kernel linear --max-rows 8 --draws 50 --jobs 1"
    command = ["check", str(path), *options.split(), "--out", str(path.parent / "out")]
    assert main(command) == 130
    if has_changed:
        pd.read_csv(path).assign(run=np.arange(80) // 20).to_csv(path, index=False)
    assert main(command) == 130
    assert ("(resumed)" in capsys.readouterr().err) != has_changed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--batches", "run"], "--batches needs --batch-noise"),
        (["--batch-noise", "1", "--batches", "rnu"], "rnu"),
        (["--batch-noise", "1", "--batches", "class", "--label", "class"], "is the label"),
        (["--batch-noise", "-1"], "--batch-noise"),
        (["--bias", "mass=1%,age=2"], "every size in per cent"),
        (["--bias=-100%"], "over -100%"),
        (["--bias", "site=1"], "categorical"),
        (["--bias", "much"], "--bias must be numbers"),
    ],
)
def test_bad_options_are_named(path, options, message):
    with pytest.raises(ValueError, match=message):
        sample_of(path, *options)


def test_run_study_takes_custom_noise_and_says_what_it_left_out(path):
    data, noise = read_table(path, drop=["site", "run"]), CustomNoise(stats.laplace(scale=0.3))
    model, settings = (
        make_pipeline(PCA(), SVC()),
        {"test_noise": noise, "cv": 2, "draws": 8, "rng": 0},
    )
    results = run_study(model, data.X, data.y, **settings, skip="curve")
    measured = measure_error(model, data.X, data.y, **settings)
    assert stated_line(results)["measured"] == pytest.approx(measured.error)
    text = " ".join(results.findings)
    assert "The test rows get custom noise" in text and "after features are mixed" in text


@pytest.mark.slow
def test_an_upgrade_is_not_moved_by_the_added_noise(path):
    data = read_table(path, drop=["site", "run"])
    settings = {"recorded_noise": 0.3, "cv": 2, "draws": 2, "rng": 0}
    plain, biased = (
        run_study(SVC(), data.X, data.y, test_noise=noise, **settings, skip=SLOW).data["upgrade"]
        for noise in (0.1, Bias(shift=2))
    )
    assert plain == biased
