"""`perturb study` from end to end, and what it leaves on disk."""

import csv
import errno
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from perturb import (
    load_dataset,
    load_results,
    measure_error,
    predict_error,
    read_table,
    upgrade_gain,
)
from perturb.cli import main

pytestmark = pytest.mark.slow

PERTURB = [sys.executable, "-m", "perturb"]


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}


@pytest.fixture(scope="module")
def done(quick_study, tmp_path_factory):
    out = tmp_path_factory.mktemp("study")
    assert main([*quick_study, "--out", str(out)]) == 0
    return out


@pytest.fixture
def earlier(done, tmp_path):
    return shutil.copytree(done, tmp_path / "earlier")


def test_the_folder_holds_the_report_results_tables_and_figures(done):
    results = json.loads((done / "results.json").read_text())
    assert {file.name for file in done.iterdir()} == {"results.json", *results["files"]}
    plots = ["drift", "check_rbf", "check_linear", "error_curve_rbf", "error_curve_linear", "edits"]
    for name in [*plots, "error_against_drift", "budget", "upgrade", "upgrade_features"]:
        assert (done / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    assert (results["format"], results["seed"], results["settings"]["draws"]) == (1, 0, 6)
    assert results["versions"]["numpy"] == np.__version__


def test_the_findings_are_the_librarys_numbers(done, awkward_table):
    data = read_table(awkward_table, label="class", errors="{}_err")
    arguments = (make_pipeline(StandardScaler(), SVC()), data.X, data.y)
    noise = {"train_noise": data.noise, "test_noise": data.noise, "cv": 2}
    measured = measure_error(*arguments, **noise, draws=6, rng=0)
    assert predict_error(*arguments, **noise).method == "refit"  # few features, and much noise
    results = load_results(done)
    cost, gain, *rest = results.findings
    assert not any("added noise" in text for text in rest)  # which is only on the page
    page = " ".join((done / "report.html").read_text(encoding="utf-8").split())
    upgrade = upgrade_gain(*arguments, noise=data.noise, cv=2, rng=0)
    assert cost.startswith("The recorded noise is estimated")
    assert f"about {upgrade.curve.error[0]:.1%} with perfect instruments" in cost
    assert f"would gain {100 * upgrade.gain:.1f} points" in gain
    assert results.tables["upgrade_features"].gain.max() == upgrade.feature_gains.max()
    assert not re.search(r"\bsav(e|ed|ing)\b", page, re.IGNORECASE)
    assert f"gets {measured.clean_error:.2%} of 60 rows wrong" in page
    assert f"the error is measured at {measured.error:.2%}" in page
    assert "classes are uneven" in page
    top = results.tables["budget"].sort_values("cost").iloc[-1]
    assert top.feature == "<img src=x onerror=f()>"
    assert f"{100 * top.cost:.2f} ± {100 * top.uncertainty:.2f} points" in page
    # Rows go by their line in the file, below a comment, a blank line and the header.
    fragile = results.tables["fragile_rows"].sort_values("row")
    assert fragile.row.tolist() == list(range(4, 64))
    assert fragile.measured.to_numpy() == pytest.approx(measured.per_sample)


def test_the_wisconsin_study_predicts_both_kernels(tmp_path):
    options = "study --skip curve,budget,edits,check --draws 10 --jobs 1 --out"
    assert main([*options.split(), str(tmp_path)]) == 0
    results, data = load_results(tmp_path), load_dataset()
    noise = dict.fromkeys(["train_noise", "test_noise"], data.X.std(axis=0) / 2)
    predicted = predict_error(make_pipeline(StandardScaler(), SVC()), data.X, data.y, **noise)
    assert f"predicted at {predicted.error:.2%} and measured at" in results.findings[1]
    fragile = results.tables["fragile_rows"].sort_values("row")
    assert fragile.predicted.to_numpy() == pytest.approx(predicted.per_sample, abs=1e-6)
    models = results.data["models"]
    assert [model["name"] for model in models] == ["RBF", "linear"]
    for model in models:
        line = model["curve"][1]
        assert (line["method"], model["why_not_predicted"]) == ("cavity", None)
        assert line["predicted"] == pytest.approx(line["measured"], abs=0.01)


def test_recorded_adds_the_upgrade_and_leaves_added_noise_as_it_was(tmp_path):
    options = "--noise mitoses=1 --noise-on test --kernel linear --max-rows 30 --levels 1 --draws 2"
    found = []
    for flag in ([], ["--recorded"]):
        run = ["--folds", "2", "--jobs", "1", "--out", str(tmp_path)]
        assert main(["study", *options.split(), *flag, *run]) == 0
        found.append(load_results(tmp_path).data)
    added, recorded = found
    assert set(recorded) - set(added) == {"upgrade"}
    assert [line["feature"] for line in recorded["upgrade"]["features"]] == ["mitoses"]
    assert all(recorded[key] == added[key] for key in ("data", "models", "budget", "edits"))
    assert added["findings"][0].startswith("With no added noise")
    assert recorded["findings"][0].startswith("The recorded noise")


def test_users_text_stays_text_in_the_page(done):
    tags, text = [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = text.append
    parser.feed((done / "report.html").read_text())
    assert not {"script", "b", "link"} & {tag for tag, _ in tags}
    assert all(found["src"].startswith("data:image/png") for tag, found in tags if tag == "img")
    assert "<script>f()</script>$\\frac{$" in text


def test_users_text_stays_text_in_the_tables(done):
    cells = {
        cell
        for file in done.glob("*.csv")
        for row in csv.reader(file.read_text("utf-8-sig").splitlines())
        for cell in row
    }
    assert {"'=1+1", "'=cmd|' /C calc'!A0"} <= cells
    assert not [cell for cell in cells if cell.startswith("=")]
    assert pd.read_csv(done / "edits.csv").ci_low.min() < 0  # numbers keep their sign


def test_saved_results_are_drawn_again_unchanged(done, tmp_path):
    assert main(["report", str(done), "--out", str(tmp_path)]) == 0
    assert contents(tmp_path) == contents(done)


def test_a_killed_run_loses_nothing_and_the_saved_command_resumes_it(done, earlier, capsys):
    command = shlex.split(load_results(done).data["command"])[1:-1]
    arguments = [*command, str(earlier), "--jobs", "1"]
    with subprocess.Popen([*PERTURB, *arguments], stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("Comparing"))
        process.kill()
    assert contents(earlier) == contents(done)

    # The parts belong to those settings alone.
    other = [*arguments, "--seed", "1"]
    with subprocess.Popen([*PERTURB, *other], stderr=subprocess.PIPE, text=True) as process:
        assert "resumed" not in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130

    (earlier / "report.html").unlink()
    assert main(arguments) == 0
    progress = capsys.readouterr().err
    assert "Simulating better instruments (resumed)" in progress
    assert "linear: refitting at level 2.0 (resumed)" in progress
    assert contents(earlier) == contents(done)


def test_sigterm_stops_the_workers_too():
    command = ["check", "--kernel", "linear", "--draws", "10000000", "--jobs", "2"]
    with subprocess.Popen([*PERTURB, *command], stderr=subprocess.PIPE, text=True) as process:
        workers = []
        while len(workers) < 4 and process.poll() is None:  # two, and two that track resources
            time.sleep(0.1)
            workers = psutil.Process(process.pid).children()
        time.sleep(1)
        process.terminate()
        try:
            # They share this pipe, so it ends only once they have all gone.
            said = process.communicate(timeout=40)[1]
        except subprocess.TimeoutExpired:
            for worker in workers:
                worker.kill()
            raise
    assert process.returncode == 143
    assert "the same command resumes" in said
    assert "Traceback" not in said


def test_a_reader_that_leaves_early_costs_no_report(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = ["check", "--max-rows", "6", "--jobs", "1", "--out", tmp_path]
    code = subprocess.call([*PERTURB, *command], stdout=writer, stderr=writer)
    os.close(writer)
    assert code == 0
    assert load_results(tmp_path).data["passed"]


def test_a_full_disk_leaves_earlier_results_whole(done, earlier, monkeypatch, capsys):
    room = iter(range(5))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    for name in ("drift.png", "report.html"):  # so that any file written anew would show
        (earlier / name).unlink()
    before = contents(earlier)
    monkeypatch.setattr(os, "fsync", fsync)
    assert main(["report", str(done), "--out", str(earlier)]) == 2
    assert "No space left" in capsys.readouterr().err
    assert contents(earlier) == before
    assert not list(earlier.glob(".*"))


def test_new_results_replace_only_the_earlier_ones(earlier):
    (earlier / "mine.csv").write_text("a,b")
    assert (
        main(["check", "--max-rows", "6", "--kernel", "rbf", "--jobs", "1", "--out", str(earlier)])
        == 0
    )
    ours = {"report.html", "results.json", "check_rbf.png", "check_rbf.csv", "features.csv"}
    assert set(contents(earlier)) == {"mine.csv", "summary.png", *ours}


def test_the_input_file_is_never_overwritten(awkward_table, tmp_path, capsys):
    table = Path(shutil.copy(awkward_table, tmp_path / "features.csv"))
    options = ["--max-rows", "6", "--jobs", "1", "--label", "class", "--out", str(tmp_path)]
    assert main(["check", str(table), *options]) == 2
    assert "would overwrite" in capsys.readouterr().err
    assert table.read_bytes() == awkward_table.read_bytes()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("wisconsn", "did you mean wisconsin?"),
        ("--label class", "--label is for files"),
        ("--noise -1", "--noise must be at least 0"),
        ("--noise nan", "--noise must be finite"),
        ("--noise 1,2", "2 numbers for 9 measured features"),
        ("--noise 1 --noise-percent 5", "not allowed with"),
        ("--recorded", "--recorded needs the size of the noise"),
        ("--kernel rfb", "did you mean rbf?"),
        ("--kernel linear --gamma 2", "--gamma is not a parameter of linear"),
        ("--kernel matern --nu 0", "nu must be"),
        ("--kernel __import__('os')", "not mathematics"),
        ("--levels 1,x", "--levels must be numbers"),
        ("--levels=-1", "--levels must be at least 0"),
        ("--C 0", "--C: must be greater than 0"),
        ("--draws 1", "--draws: must be at least 2"),
        ("--folds 300", "too few for 300 folds"),
        ("--jobs 0", "--jobs must be"),
        ("--jobs 100000", "--jobs: must be at most"),
        ("--tolerance 1", "tolerance is a fraction under 1"),
        ("--levels 1e300", "lower levels= (--levels)"),
        ("--levels 1e30", "lower levels= (--levels)"),
        ("--levels 1e300 --noise 0", "lower levels= (--levels)"),
        ("--noise 1e50", "check the noise's units"),
        ("--draws 100000000000", "--draws: must be at most 10,000,000"),
    ],
)
def test_bad_input_gets_one_line_and_loses_nothing(arguments, cause, done, earlier, capsys):
    assert main(["study", *arguments.split(), "--out", str(earlier)]) == 2
    output = capsys.readouterr()
    assert cause in output.err
    assert (output.out, output.err.count("\n")) == ("", 1)
    assert contents(earlier) == contents(done)
