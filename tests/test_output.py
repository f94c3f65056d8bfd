"""perturb removes and replaces only what it wrote."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.svm import SVC

from perturb import load_results, run_study
from perturb.cli import main
from perturb.output import possible_files

SAMPLES = Path(__file__).parent / "release" / "samples"
SAVED = [file for file in sorted(SAMPLES.glob("*.json")) if not file.stem.endswith("interface")]
CHECK = ["--max-rows", "6", "--kernel", "linear", "--draws", "2000", "--jobs", "1"]
COMMANDS = {
    "check": ["check", "known.csv", *CHECK],
    "study": ["study", "known.csv"],
    "edits": ["edits", "known.csv"],
    "classify": ["classify", "known.csv", "known.csv", "--noise", "0.1"],
    "paper": ["paper", "--quick"],
}


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    """A table in the working folder."""
    monkeypatch.chdir(tmp_path)
    rows = np.random.default_rng(0).normal(size=(40, 2))
    frame = pd.DataFrame(rows, columns=["u", "v"]).assign(label=["a", "b"] * 20)
    frame.to_csv("known.csv", index=False)
    return frame


def contents(folder="."):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def assert_refused_at_once(command, name, capsys):
    before = contents()
    assert main(command) == 2
    (line,) = capsys.readouterr().err.splitlines()  # any work would have printed its progress
    assert name in line
    assert contents() == before


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("check", "report.html"),
        ("check", "check_linear.csv"),
        ("study", "error_curve_rbf.png"),
        ("study", "features.csv"),
        ("edits", "edits.csv"),
        ("classify", "classes.csv"),
        ("paper", "claims.csv"),
    ],
)
def test_a_users_file_in_the_way_is_named_before_any_work(command, name, capsys):
    Path(name).write_text("mine")
    assert_refused_at_once([*COMMANDS[command], "--out", "."], name, capsys)


@pytest.mark.parametrize(
    "text",
    [
        '{"files": ["known.csv", "raw.csv"]}',
        '{"format": 1, "kind": "study", "versions": {"other": "1"}, "files": ["raw.csv"]}',
        "[]",
        "{",
    ],
)
def test_another_programs_results_are_neither_believed_nor_replaced(text, capsys):
    Path("raw.csv").write_text("mine")
    Path("results.json").write_text(text)
    assert_refused_at_once([*COMMANDS["check"], "--out", "."], "results.json", capsys)
    drawn_again = ["report", str(SAMPLES / "format-1-check.json"), "--out", "."]
    assert_refused_at_once(drawn_again, "results.json", capsys)


def test_run_study_refuses_before_it_fits(table):
    class Unfittable(SVC):
        def fit(self, X, y):
            raise AssertionError("work began")

    Path("report.html").write_text("mine")
    with pytest.raises(FileExistsError, match=r"report\.html"):
        run_study(Unfittable(), table[["u", "v"]], table.label, test_noise=0.1, out=".")


def test_files_of_other_names_stay_through_two_runs():
    for name in ("classes.csv", "check_2020.csv"):
        Path(name).write_text("mine")
    before = contents()
    for _ in range(2):
        assert main([*COMMANDS["check"], "--out", "."]) == 0
    assert contents().items() > before.items()


def test_a_file_that_the_user_has_edited_is_neither_replaced_nor_removed(capsys):
    load_results(SAMPLES / "0.1.0-classify.json").save("o")
    Path("o/classes.csv").write_text("with my remarks")
    assert_refused_at_once([*COMMANDS["classify"], "--out", "o"], "classes.csv", capsys)
    assert main([*COMMANDS["check"], "--out", "o"]) == 0
    assert Path("o/classes.csv").read_text() == "with my remarks"
    assert not Path("o/by_class.csv").exists()


def released_folder(sample):
    """The folder o, with files of the names that a release left beside `sample`."""
    Path("o").mkdir()
    shutil.copy(sample, "o/results.json")
    for name in json.loads(sample.read_text(encoding="utf-8"))["files"]:
        shutil.copy("known.csv", Path("o", name))


@pytest.mark.parametrize("name", ["format-1-study.json", "0.1.0-classify.json"])
def test_a_releases_folder_can_be_used_again(name):
    released_folder(SAMPLES / name)
    assert main([*COMMANDS["check"], "--out", "o"]) == 0
    files = load_results("o").data["files"]
    assert {file.name for file in Path("o").iterdir()} == {"results.json", *files}


@pytest.mark.parametrize("by_link", [False, True])
def test_an_input_that_perturb_wrote_is_never_removed_or_replaced(by_link, capsys):
    released_folder(SAMPLES / "0.1.0-classify.json")

    def check(name):
        if by_link:
            Path(name).symlink_to(Path("o", name))
        return ["check", name if by_link else f"o/{name}", *CHECK, "--out", "o"]

    assert_refused_at_once(check("features.csv"), "features.csv", capsys)
    assert main(check("classes.csv")) == 0
    assert Path("o/classes.csv").read_bytes() == Path("known.csv").read_bytes()


def test_a_list_of_files_cannot_reach_outside_the_folder():
    released_folder(SAMPLES / "format-1-check.json")
    earlier = json.loads(Path("o/results.json").read_text(encoding="utf-8"))
    earlier["files"].append("../known.csv")
    Path("o/results.json").write_text(json.dumps(earlier))
    assert main(["check", *CHECK, "--out", "o"]) == 0
    assert Path("known.csv").exists()


def test_a_folder_under_a_file_is_refused(capsys):
    assert_refused_at_once([*COMMANDS["check"], "--out", "known.csv/o"], "known.csv", capsys)


@pytest.mark.parametrize("sample", SAVED, ids=lambda file: file.name)
def test_every_file_of_a_page_is_known_beforehand(sample):
    results = load_results(sample)
    models = [model["name"] for model in results.data.get("models", [])]
    known = possible_files(results.data["kind"], models or list(results.data.get("checks", [])))
    made = [f"{name}.png" for name in results.plots] + [f"{name}.csv" for name in results.tables]
    assert set(made) <= known
