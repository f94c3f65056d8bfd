"""`perturb edits` on several tables, and on the user's own Gram matrix."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import perturb
from perturb.cli import main
from perturb.output import possible_files
from perturb.studies import study

QUICK = ["--repeats", "1", "--folds", "2", "--jobs", "1", "--out", "out"]
NAMES = ["a.csv", "=<b>$x^$.csv", "more/a.csv"]


def rows(seed):
    y = np.arange(30) % 2
    return np.random.default_rng(seed).normal(y[:, None], size=(30, 3)), y


@pytest.fixture(autouse=True)
def _tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("more").mkdir()
    for seed, name in enumerate(NAMES):
        X, y = rows(seed)
        pd.DataFrame(X, columns=list("uvw")).assign(label=y).to_csv(name, index=False)


def saved():
    return json.loads(Path("out/results.json").read_text())


def refusal(capsys, *arguments):
    assert main(["edits", *arguments, *QUICK]) == 2
    return capsys.readouterr().err


@pytest.mark.slow
def test_several_tables_are_pooled_as_the_library_pools_them():
    assert main(["edits", *NAMES, *QUICK]) == 0
    same = {"cv": 2, "repeats": 1, "standardise": True, "rng": 0}
    pooled = perturb.pool_comparisons(
        {name: perturb.compare_edits(*rows(seed), **same) for seed, name in enumerate(NAMES)}
    )
    results = perturb.load_results("out")
    pd.testing.assert_frame_equal(results.tables["edits"], pooled.to_frame())
    assert results.findings[0] == pooled.summary
    assert Path("out/edits.tex").read_text() == pooled.to_latex()
    assert {file.name for file in Path("out").iterdir()} == possible_files("pooled")
    assert shlex.split(saved()["command"])[2:5] == NAMES
    assert "<b>" not in Path("out/report.html").read_text()
    assert pd.read_csv("out/errors.csv").table[1] == f"'{NAMES[1]}"


@pytest.mark.slow
def test_a_stopped_run_resumes_at_the_table_that_it_had_reached(monkeypatch):
    calls = []

    def stopping(X, y, **options):
        calls.append(X[0, 0])
        if len(calls) == 2:
            raise KeyboardInterrupt
        return perturb.compare_edits(X, y, edits=[], **options)

    monkeypatch.setattr(study, "compare_edits", stopping)
    assert main(["edits", *NAMES, *QUICK]) == 130
    assert main(["edits", *NAMES, *QUICK]) == 0
    assert calls == pytest.approx([rows(seed)[0][0, 0] for seed in (0, 1, 1, 2)])
    assert list(saved()["tables"]) == NAMES


def test_a_bad_table_is_named_before_any_work(capsys):
    pd.read_csv("a.csv").head(6).to_csv("short.csv", index=False)
    assert "in short.csv: class" in refusal(capsys, "a.csv", "short.csv")
    assert "hold the same rows" in refusal(capsys, "a.csv", "./a.csv")
    assert not Path("out").exists()


def test_no_table_is_overwritten(capsys):
    Path("out").mkdir()
    Path("more/a.csv").rename("out/errors.csv")
    assert "which is an input" in refusal(capsys, "a.csv", "out/errors.csv")


# The user's own matrix

MATRIX = ["--kernel", "precomputed"]


def gram():
    X, y = rows(0)
    return perturb.RBF(gamma=0.3)(X), y


@pytest.mark.parametrize(
    "files",
    [
        "K.npy --labels y.txt",
        "K.npy --labels y.npy",
        "K.txt --labels y.csv",
        "K.csv",
        "K.csv --label kind",
        "K.libsvm",
    ],
)
def test_a_matrix_is_read_in_every_format_and_sampled_on_both_sides(files, monkeypatch):
    K, y = gram()
    np.save("K.npy", K)
    np.save("y.npy", y)
    np.savetxt("K.txt", K)
    np.savetxt("y.txt", y)
    pd.DataFrame({"kind": y}).to_csv("y.csv", index=False)
    pd.DataFrame(K).add_prefix("k").assign(kind=y).to_csv("K.csv", index=False)
    entries = (" ".join(f"{j + 1}:{entry}" for j, entry in enumerate(row)) for row in K)
    Path("K.libsvm").write_text("".join(f"{y[i]} 0:{i + 1} {e}\n" for i, e in enumerate(entries)))
    given = []

    def stop(X, y, **_):
        given.extend([X, y])
        raise KeyboardInterrupt

    monkeypatch.setattr(study, "compare_edits", stop)
    assert main(["edits", *files.split(), *MATRIX, "--max-rows", "24", *QUICK]) == 130
    kept = [
        i
        for i, row in enumerate(K)
        if any(np.isin(r.round(9), row.round(9)).all() for r in given[0])
    ]
    assert len(kept) == 24
    np.testing.assert_allclose(given[0], K[np.ix_(kept, kept)])
    assert list(given[1].astype(int)) == list(y[kept])


@pytest.mark.slow
def test_a_matrix_gets_the_library_s_comparison():
    K, y = gram()
    np.save("K.npy", K)
    np.savetxt("y.txt", y)
    assert main(["edits", "K.npy", *MATRIX, "--labels", "y.txt", "--C", "2", *QUICK]) == 0
    same = perturb.compare_edits(K, y, kernel="precomputed", C=2, cv=2, repeats=1, rng=0)
    pd.testing.assert_frame_equal(perturb.load_results("out").tables["edits"], same.to_frame())
    assert "--labels=y.txt" in saved()["command"]


@pytest.mark.parametrize("entry", [0.5, np.nan, np.inf, 1j])
def test_a_bad_entry_is_named(entry, capsys):
    K, y = gram()
    K = K.astype(type(entry))
    K[3, 7] += entry
    np.save("K.npy", K)
    np.savetxt("y.txt", y)
    assert "[3, 7]" in refusal(capsys, "K.npy", *MATRIX, "--labels", "y.txt")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("K.npy", "give --labels FILE"),
        ("oblong.npy --labels y.txt", "(30, 29)"),
        ("oblong.txt --labels y.txt", "shape (30, 31), but a Gram matrix is square"),
        ("word.txt --labels y.txt", "'column 8' holds '1+2j' in row 4"),
        ("K.npy --labels more.txt", "31 labels, for 30 rows"),
        ("K.npy --labels gap.txt", "no label for row 3"),
        ("K.npy --labels y.txt --noise-spread 0", "--noise-spread is for a table"),
        ("K.npy K.npy --labels y.txt", "a file for each"),
        ("K.npy --labels out/edits.csv", "which is an input"),
    ],
)
def test_what_does_not_fit_a_matrix_is_refused(arguments, message, capsys):
    K, y = gram()
    Path("out").mkdir()
    np.save("K.npy", K)
    np.save("oblong.npy", K[:, 1:])
    np.savetxt("y.txt", y)
    np.savetxt("out/edits.csv", y)
    np.savetxt("oblong.txt", np.column_stack([K, K[0] / 2]))
    np.savetxt("word.txt", np.where(K[3, 7] == K, "1+2j", K.astype(str)), fmt="%s")
    np.savetxt("more.txt", [*y, 1])
    np.savetxt("gap.txt", np.where(np.arange(30) == 2, np.nan, y))
    assert message in refusal(capsys, *arguments.split(), *MATRIX)
