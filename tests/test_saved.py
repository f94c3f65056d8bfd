"""Opening and writing a folder of results."""

import errno
import json
import os
import pickle
import signal
from pathlib import Path

import pandas as pd
import pytest

from perturb import load_results
from perturb._files import write_together
from perturb.cli import main

SAMPLES = Path(__file__).parent / "release" / "samples"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "damaged"),
        ("[]", "damaged"),
        ('{"format": 1, "kind": "study"}', "damaged"),
        ('{"format": 2}', "has format 2"),
    ],
)
def test_other_files_are_refused_by_name(text, message, tmp_path):
    (tmp_path / "results.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        load_results(tmp_path)


def test_ctrl_c_waits_until_every_file_is_in_place(tmp_path, monkeypatch):
    replace = Path.replace

    def interrupted(self, target):
        signal.raise_signal(signal.SIGINT)
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_together(tmp_path, {"a": b"1", "b": b"2"})
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a", "b"]


def altered(kind, folder, change):
    """The path of a released sample, after `change` has edited its data in place."""
    data = json.loads((SAMPLES / f"format-1-{kind}.json").read_text(encoding="utf-8"))
    change(data)
    (folder / "results.json").write_text(json.dumps(data))
    return folder / "results.json"


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data.update(versions=None),
        lambda data: data.update(settings=None),
        lambda data: data.update(checks=[]),
        lambda data: data["checks"]["RBF"].update(convergence=[]),  # shows only in drawing
    ],
)
def test_damage_anywhere_is_one_line_that_names_the_file(damage, tmp_path, capsys):
    file = altered("check", tmp_path, damage)
    assert main(["report", str(file), "--out", str(tmp_path / "out")]) == 2
    assert capsys.readouterr().err.startswith(f"perturb: error: {file} is damaged")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("locked", ["b.csv", "stale.csv", "results.json"])
def test_a_file_that_windows_has_locked_leaves_the_folder_as_it_was(locked, tmp_path, monkeypatch):
    """Windows refuses to replace or delete a file that Excel has open, with a PermissionError."""
    before = dict.fromkeys(["a.csv", "b.csv", "stale.csv", "results.json"], b"old")
    write_together(tmp_path, before)

    def refusing(method):
        def call(*paths, **options):
            if tmp_path / locked in paths:
                raise PermissionError(errno.EACCES, "Access is denied")
            return method(*paths, **options)

        return call

    monkeypatch.setattr(Path, "replace", refusing(Path.replace))
    monkeypatch.setattr(Path, "unlink", refusing(Path.unlink))
    files = dict.fromkeys(["a.csv", "added.csv", "b.csv", "results.json"], b"new")
    with pytest.raises(PermissionError, match=f"{locked} cannot be replaced.*close any program"):
        write_together(tmp_path, files, remove=["stale.csv"])
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.skipif(os.name != "posix", reason="only POSIX can sync a folder")
def test_the_folder_is_synced_with_its_results_in_place_before_the_parts_go(tmp_path, monkeypatch):
    listings = []

    def fsync(handle):
        if os.path.samestat(os.fstat(handle), tmp_path.stat()):
            listings.append({file.name for file in tmp_path.iterdir()})

    monkeypatch.setattr(os, "fsync", fsync)
    options = ["--max-rows", "6", "--kernel", "linear", "--jobs", "1", "--out", str(tmp_path)]
    assert main(["check", *options]) == 0
    assert listings[-1] >= {".parts", "results.json"}
    assert not (tmp_path / ".parts").exists()


def test_a_table_with_accents_tells_excel_its_encoding(tmp_path):
    def rename(data):
        data["data"]["features"]["feature"][0] = "Größe"

    load_results(altered("check", tmp_path, rename)).save(tmp_path)
    assert (tmp_path / "features.csv").read_bytes().startswith(b'\xef\xbb\xbf"feature"')
    assert pd.read_csv(tmp_path / "features.csv").feature[0] == "Größe"
    assert (tmp_path / "check_rbf.csv").read_bytes().isascii()


@pytest.mark.parametrize(
    ("fat", "lean", "words"),
    [
        (0.08, 0.03, "class fat fares worst: its error goes from 6.49% to 8.00%."),
        (0.0619, 0.03, "noise costs class lean most: its error goes from 2.00% to 3.00%."),
        (0.0619, 0.02, "noise raises the error of none."),
    ],
)
def test_only_a_class_that_loses_is_said_to_fare_worst(fat, lean, words, tmp_path):
    def set_errors(data):
        rows = {"row": [1, 2, 3], "label": ["fat", "lean", "lean"], "predicted": [0, 0, 0]}
        errors = {"clean_error": [0.0649, 0.02, 0.02], "measured": [fat, lean, lean]}
        data["models"][0]["rows"] = rows | errors

    assert load_results(altered("study", tmp_path, set_errors)).findings[1].endswith(words)


def test_plain_and_weighted_errors_are_told_apart(tmp_path):
    file = altered("study", tmp_path, lambda data: data["settings"].update(class_weight="balanced"))
    findings = load_results(file).findings
    assert "plain shares of the rows" in findings[0]
    assert "in that comparison are weighted" in " ".join(findings)


def test_results_can_be_pickled_after_they_were_read():
    results = load_results(SAMPLES / "format-1-paper.json")
    assert pickle.loads(pickle.dumps(results)).findings == results.findings


@pytest.mark.parametrize(("name", "is_lacking"), [("Größe σ", False), ("大小", True)])
def test_a_caption_says_if_the_font_lacks_a_character(name, is_lacking, tmp_path):
    def rename(data):
        next(arm for arm in data["edits"]["table"] if arm["edit"] == "Power")["edit"] = name

    load_results(altered("edits", tmp_path, rename)).save(tmp_path / "out")
    assert (
        "could not be drawn in full" in (tmp_path / "out" / "report.html").read_text("utf-8")
    ) == is_lacking
