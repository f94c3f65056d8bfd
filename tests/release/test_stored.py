"""What users saved with a release keeps opening. Never regenerate the samples."""

import io
import json
import pickle
import re
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from markupsafe import Markup
from matplotlib.figure import Figure
from sklearn.base import clone

from perturb import load_results

SAMPLES = Path(__file__).parent / "samples"
PICKLES = sorted(SAMPLES.glob("*-objects.joblib"))
OBJECTS = [saved for file in PICKLES for saved in joblib.load(file)]
# For each results.json, the text of the CSV files that its release drew from it.
TABLES = {
    name: tables
    for file in sorted(SAMPLES.glob("*-tables.joblib"))
    for name, tables in joblib.load(file).items()
}


def stored(name):
    return json.loads((SAMPLES / name).read_text(encoding="utf-8"))


def numbers(sentences):
    return set(re.findall(r"\b\d+(?:\.\d+)?", " ".join(sentences)))


@pytest.mark.parametrize("name", TABLES)
def test_results_open_whole_and_draw(name):
    results = load_results(SAMPLES / name)
    assert results.data == stored(name)
    made = [f"{plot}.png" for plot in results.plots] + [f"{table}.csv" for table in results.tables]
    assert {*made, *results._page.texts, "report.html"} >= set(stored(name)["files"])
    for plot in results.plots:
        assert results.plot(plot, Figure().subplots()).has_data()


@pytest.mark.parametrize("name", TABLES)
def test_results_give_the_tables_that_they_were_saved_with(name):
    tables = load_results(SAMPLES / name).tables
    for table, text in TABLES[name].items():
        then = pd.read_csv(io.StringIO(text))
        now = pd.read_csv(io.StringIO(tables[table].to_csv(index=False)))
        assert set(then) <= set(now), table
        figures = then.select_dtypes(["number", "bool"])
        pd.testing.assert_frame_equal(now[list(figures)], figures, obj=table)


@pytest.mark.parametrize("name", TABLES)
def test_results_give_the_figures_that_they_were_saved_with(name):
    """A finding's wording may improve, but its numbers must stay.

    A study of recorded noise no longer prints what it finds of added noise, and only shows it.
    """
    results = load_results(SAMPLES / name)
    findings = results.findings
    if "gain" in results.data.get("upgrade", {}):
        shown = re.findall('<p class="finding">(.*?)</p>', results._page.html, re.DOTALL)
        findings = [*findings, *(Markup(text).striptags() for text in shown)]
    assert numbers(findings) >= numbers(stored(name)["findings"])


@pytest.mark.parametrize("saved", OBJECTS, ids=lambda saved: saved["name"])
def test_objects_load_and_give_the_same_numbers(saved, record):
    loaded = joblib.load(io.BytesIO(saved["file"]))
    assert set(saved["attributes"]) <= set(vars(loaded))
    for copy in (loaded, pickle.loads(pickle.dumps(loaded))):
        np.testing.assert_allclose(record.behaviour(copy), record.expected(saved), atol=1e-6)
    if hasattr(loaded, "predict"):
        rows = (
            record.with_error_bars(record.NEW, loaded) if hasattr(loaded, "errors") else record.NEW
        )
        assert set(loaded.predict(rows)) <= set(loaded.classes_)
        assert repr(clone(loaded)) == repr(loaded)


def test_objects_load_in_a_program_that_has_not_imported_perturb():
    program = (
        "import io, sys, joblib\n"
        "for file in sys.argv[1:]:\n"
        "    for saved in reversed(joblib.load(file)): joblib.load(io.BytesIO(saved['file']))"
    )
    subprocess.run([sys.executable, "-c", program, *PICKLES], check=True)
