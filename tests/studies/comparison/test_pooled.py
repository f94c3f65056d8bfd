import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

from perturb import compare_edits, edits, pool_comparisons
from perturb.studies.comparison.significance import holm

CONTROLS = ["Clean, fixed", "Clean, tuned"]
QUICK = {"cv": 2, "repeats": 1, "inner_folds": 2, "budget": 2, "rng": 0}


def compared(seed, **options):
    y = np.arange(40) % 2
    X = np.random.default_rng(seed).normal(size=(40, 3)) + 2 * y[:, None]
    return compare_edits(X, y, **QUICK | {"edits": []} | options)


@pytest.fixture(scope="module")
def tables():
    """Comparisons in which each arm differs from the baseline by the given amounts."""
    real = compared(0)

    def make(rows=1000, **differences):
        found = {}
        for name, line in pd.DataFrame(differences).iterrows():
            line, tuned = line.dropna(), 0.1 + 0.02 * name
            table = {
                "edit": [*CONTROLS, *line.index],
                "kind": ["control"] * 2 + ["edit"] * len(line),
                "error": [tuned + 0.01 * (name % 3), tuned, *(tuned + line)],
            }
            record = replace(
                real._record, rows=rows, independent_rows=rows, table=pd.DataFrame(table)
            )
            found[f"table {name}"] = replace(real, _record=record)
        return found

    return make


def test_real_comparisons_get_students_test_with_holms_adjustment():
    mine = {"rank 1": edits.Truncate(rank=1), "drowned": edits.EntryNoise(std=30.0)}
    each = {f"seed {seed}": compared(seed, edits=mine) for seed in range(8)}
    pooled = pool_comparisons(each)
    table = pooled.to_frame().set_index("edit").drop("Clean, tuned")
    differences = pd.DataFrame(
        [c.to_frame().set_index("edit").diff_vs_tuned for c in each.values()]
    )
    plain = stats.ttest_1samp(differences[table.index], 0)
    assert_allclose([table.ci_low, table.ci_high], plain.confidence_interval())
    assert_allclose(table.p_adjusted, holm(np.nan_to_num(plain.pvalue, nan=1)))  # NaN if all are 0
    assert list(table.tables_ahead) == list((differences[table.index] < -1e-9).sum())
    assert table.verdict["drowned"] == "worse"
    assert list(pooled.errors.index) == list(each)
    assert pooled.notes == []


def test_verdicts_equivalence_and_the_summary(tables):
    scatter = np.resize([-1, 1], 10)
    pooled = pool_comparisons(
        tables(good=-0.03 + 0.01 * scatter, idle=0.002 * scatter, unsure=0.05 * scatter)
    )
    table = pooled.to_frame().set_index("edit").loc[["good", "idle", "unsure"]]
    assert list(table.verdict) == ["better", "inconclusive", "inconclusive"]
    assert list(table.equivalent) == [False, True, False]
    assert pooled.winners == ["good"]
    assert pooled.summary.startswith("Pooled over 10 tables. good (16.0%) beat the tuned")
    assert "no simple control did as well" in pooled.summary
    assert "Of 3 edits, 1 is shown to be equivalent" in pooled.summary


def test_among_many_idle_arms_false_wins_stay_rare(tables):
    rng, trials = np.random.default_rng(0), 40
    wins = 0
    for _ in range(trials):
        idle = {f"edit {at}": rng.normal(0, 0.01, 6) for at in range(30)}
        wins += bool(pool_comparisons(tables(**idle)).winners)
    assert wins / trials < 0.05 + 3 * np.sqrt(0.05 * 0.95 / trials)  # with no adjustment, over half


@pytest.mark.parametrize(("rows", "shown"), [(20, False), (1000, True)])
def test_equal_errors_show_equivalence_only_on_enough_rows(tables, rows, shown):
    assert pool_comparisons(tables(rows, same=[0.0] * 3)).to_frame().equivalent.iloc[-1] == shown


def test_an_arm_is_judged_on_the_tables_that_have_it(tables):
    """It has only the hardest tables, on which its own mean error would rank it last."""
    some = [np.nan] * 5 + [-0.020, -0.021, -0.019]
    pooled = pool_comparisons(tables(some=some, lone=[0.1] + [np.nan] * 7))
    arm = pooled.to_frame().set_index("edit").loc["some"]
    assert_allclose([arm.ci_low, arm.ci_high], stats.ttest_1samp(some[5:], 0).confidence_interval())
    assert (arm.tables, arm.error) == (3, pytest.approx(0.17 - 0.02))
    assert "lone" not in pooled.errors
    assert "only one table" in pooled.notes[0]
    assert "some" in pooled.notes[1]


def test_unlike_noise_is_noted_and_unlike_margins_need_one():
    each = {"a": compared(0), "b": compared(1, test_noise=0.5, margin=0.02)}
    with pytest.raises(ValueError, match="give one as margin="):
        pool_comparisons(each)
    pooled = pool_comparisons(each, margin=0.05)
    assert pooled.margin == 0.05
    assert "noise of different kinds" in pooled.notes[-1]


def test_bad_input_is_named(tables):
    two = tables(mine=[0.0, 0.1])
    for bad in (list(two.values()), {"a": 1, "b": 2}):
        with pytest.raises(TypeError, match="dict of results of compare_edits"):
            pool_comparisons(bad)
    with pytest.raises(ValueError, match="two tables or more"):
        pool_comparisons({"a": two["table 0"]})
    with pytest.raises(ValueError, match="margin must be a fraction"):
        pool_comparisons(two, margin=1)


AWKWARD = r"[a]_b & 5% $x^2$ <\input{y}> #~"


def test_the_plot_and_the_table_show_each_arm_with_its_counts(tables):
    pooled = pool_comparisons(tables(**{AWKWARD: [0.02, -0.01, 0.05], "good": [-0.03] * 3}))
    ax = pooled.plot(Figure().subplots())
    ax.figure.canvas.draw()
    assert ax.get_yticklabels()[0].get_text() == "good"
    assert [tick.get_text() for tick in ax.child_axes[0].get_yticklabels()] == ["3/3", "1/3", "0/3"]
    assert r"{good} & $-3.00$ & $[-3.07, -2.93]$ & 3/3 & $<0.001$ & better \\" in pooled.to_latex()
    assert r"\input" not in pooled.to_latex()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_table_compiles(tables, tmp_path):
    pooled = pool_comparisons(tables(**{AWKWARD: [0.02, -0.01, 0.05], "good": [-0.03] * 3}))
    start = r"\documentclass{article}\begin{document}"
    (tmp_path / "table.tex").write_text(start + pooled.to_latex() + r"\end{document}")
    subprocess.run(["pdflatex", "-halt-on-error", "table.tex"], cwd=tmp_path, check=True)


@pytest.mark.parametrize(("rows", "is_equivalent"), [(60, False), (200, True)])
def test_ties_on_a_few_rows_do_not_show_equivalence(tables, rows, is_equivalent):
    tied = pool_comparisons(tables(rows, tied=[0.0] * 3)).to_frame().set_index("edit").loc["tied"]
    assert tied.least_margin == pytest.approx(stats.beta.ppf(0.95, 1, 3 * rows), rel=0.02)
    assert tied.equivalent == is_equivalent
