"""Does an edited Gram matrix beat the clean one? Name the parts to run, or none for all.

added     Six data sets, with noise of one standard deviation added to each side or none. Every
          edit, and 5 folds shuffled 3 times. About 25 CPU-minutes.
recorded  Eight data sets of up to 300 rows, each recorded once with uneven and once with equal
          error bars. The arms that are always there, 5 folds shuffled twice, and 2 inner
          folds. About 11.
koi       The same arms and folds on 700 Kepler objects of interest, with their real error bars.
          It needs --koi, a CSV of the NASA Exoplanet Archive's cumulative table. About 2.
summary   The tests across data sets and the figures, from the saved tables. A few seconds.

The last two columns of the kept comparisons.csv were computed from its saved differences and
intervals. Running `added` writes them directly.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from sklearn import datasets
from sklearn.utils import resample

from perturb import compare_edits, edits, load_dataset, read_table
from perturb.report import style
from perturb.studies.comparison.arms import FIXED, TUNED
from perturb.studies.comparison.result import Design, corrected_t_test, holm, verdict

sys.path.append(str(Path(__file__).parent / "benchmarks"))
from recordings import record_rows

OUT = Path(__file__).parent / "results" / "do_edits_help"
SETTINGS = ("no noise", "no noise, noise made up", "noisy training", "noisy test", "both noisy")

RECORDED_SETS = ("ionosphere", "sonar", "wisconsin", "wine", "cancer", "digits", "iris", "diabetes")
RECORDED_ROWS, KOI_ROWS, ERROR_BAR = 300, 700, 0.6
QUICK = {"repeats": 2, "inner_folds": 2, "copies": 3}
RECORDED_PROTOCOL = {"edits": [], "standardise": True, "rng": 0, **QUICK}
KOI_LOGGED = ["koi_period", "koi_duration", "koi_depth", "koi_prad", "koi_insol", "koi_srad"]
KOI_PLAIN = ["koi_impact", "koi_steff", "koi_slogg"]

COLOURS = {
    "better": style.BLUE,
    "worse": style.VERMILION,
    "equivalent": style.GREEN,
    "inconclusive": "#999999",
}
DIFFERENCE = "Error minus the tuned clean matrix's (points)"


# The cases. Each is a data set's name, a setting, and the arguments of compare_edits.


def data_sets():
    for name in ("ionosphere", "sonar", "wisconsin"):
        data = load_dataset(name)
        yield name, data.X, data.y
    yield "wine", *datasets.load_wine(return_X_y=True)
    yield "breast cancer", *datasets.load_breast_cancer(return_X_y=True)
    X, y = datasets.load_digits(return_X_y=True)
    yield "digits", *resample(X, y, n_samples=300, replace=False, stratify=y, random_state=0)


def added_noise(std):
    """What each of SETTINGS passes to compare_edits."""
    scales = {"scale": [0.25, 0.5, 1.0]}
    made_up = {
        edit.__name__: (edit(noise=std), scales) for edit in (edits.ExpectedGram, edits.NoiseDraw)
    }
    train, test = {"train_noise": std}, {"test_noise": std}
    return {}, {"edits": made_up}, train, test, train | test


def added_cases():
    for name, X, y in data_sets():
        common = {"X": X, "y": y, "standardise": True, "repeats": 3, "rng": 0}
        for setting, noise in zip(SETTINGS, added_noise(X.std(axis=0)), strict=True):
            yield name, setting, common | noise


def recorded_cases():
    for name in RECORDED_SETS:
        for setting in ("uneven", "equal"):
            rows = record_rows(name, ERROR_BAR, uneven=setting == "uneven", rows=RECORDED_ROWS)
            recording = {"X": rows.values, "y": rows.y, "recorded_noise": rows.std}
            yield name, setting, RECORDED_PROTOCOL | recording
        yield name, "true rows", RECORDED_PROTOCOL | {"X": rows.truth, "y": rows.y}


def koi_cases(path):
    """Confirmed planets against false positives. One object a star keeps the rows independent."""
    data = read_table(
        path,
        label="koi_disposition",
        features=KOI_LOGGED + KOI_PLAIN,
        log=KOI_LOGGED,
        errors=["{}_err1", "{}_err2"],
        groups="kepid",
    )
    settled = np.random.default_rng(0).permutation(np.flatnonzero(data.y != "CANDIDATE"))
    kept = settled[~pd.Series(data.groups[settled]).duplicated()][:KOI_ROWS]
    rows = {"X": data.X[kept], "y": data.y[kept], "recorded_noise": data.noise.std[kept]}
    yield "koi", "real", RECORDED_PROTOCOL | rows


def run(cases, file, n_jobs):
    tables = []
    for name, setting, arguments in cases:
        result = compare_edits(**arguments, n_jobs=n_jobs)
        print(f"{name}, {setting}: {result.summary}", flush=True)
        tables.append(result.to_frame().assign(data=name, setting=setting))
    pd.concat(tables).set_index(["data", "setting"]).to_csv(OUT / file, float_format="%.4g")


# The data sets together


def across_data_sets(differences):
    """The test of `pool_comparisons`, for differences (data sets, arms) from any baseline."""
    found = corrected_t_test(differences.to_numpy().T, Design(overlap=0, scored_rows=np.inf))
    adjusted = holm(found.p)
    columns = {
        "difference": found.mean,
        "ci_low": found.low,
        "ci_high": found.high,
        "p_adjusted": adjusted,
        "verdict": list(map(verdict, found.mean, adjusted)),
        "least_margin": found.least_margin,
        "sets_ahead": (differences < 0).sum(),
        "sets": len(differences),
    }
    return pd.DataFrame(columns, index=differences.columns)


def across(table, baseline):
    """Each arm against `baseline` in each setting, with the data sets as the unit."""
    tests = {}
    for setting, rows in table.groupby("setting", sort=False):
        gaps = rows.pivot(index="data", columns="edit", values="diff_vs_tuned")[rows.edit.unique()]
        gaps = gaps.sub(gaps[baseline], axis=0).drop(columns=baseline)
        tests[setting, baseline] = across_data_sets(gaps)
    return pd.concat(tests, names=["setting", "against"])


def summarise():
    added, recorded, koi = (
        pd.read_csv(OUT / f"{name}.csv") for name in ("comparisons", "recorded", "koi")
    )
    recorded = recorded[recorded.setting != "true rows"]
    tests = [across(added, TUNED), across(recorded, TUNED), across(recorded, "Shrunk values")]
    pd.concat(tests).to_csv(OUT / "across.csv", float_format="%.4g")
    draw_added(added)
    draw_recorded(recorded, tests[1].droplevel("against"), koi)


def colour_of(outcome, least_margin):
    return COLOURS["equivalent" if outcome == "inconclusive" and least_margin < 0.01 else outcome]


def add_legend(figure, marks):
    colours = {word.replace("equivalent", "within 1 point"): c for word, c in COLOURS.items()}
    keys = [Line2D([], [], label=word, color=c, marker="s", ls="") for word, c in colours.items()]
    keys += [Line2D([], [], label=word, color="black", marker=m, ls="") for word, m in marks]
    look = {"frameon": False, "fontsize": "small", "columnspacing": 0.8, "handletextpad": 0.1}
    figure.legend(handles=keys, loc="outside upper right", ncols=len(keys), **look)


def draw_added(table):
    table = table[~table.edit.isin([FIXED, TUNED])].replace(SETTINGS[1], SETTINGS[0])
    ax, names, ticks = style.new_axes(6.0), list(table.data.unique()), {}
    for block, (setting, rows) in enumerate(table.groupby("setting", sort=False)):
        top = -block * (len(names) + 1.3)
        ax.text(0.01, top + 0.7, setting, weight="bold", transform=ax.get_yaxis_transform())
        ticks |= {top - place: name for place, name in enumerate(names)}
        for arm in rows.itertuples():
            colour = colour_of(arm.verdict, arm.least_margin)
            look = {"marker": "o", "alpha": 0.8} if arm.kind == "edit" else {"marker": "x"}
            ax.plot(100 * arm.diff_vs_tuned, top - names.index(arm.data), color=colour, **look)
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_yticks(list(ticks), list(ticks.values()), fontsize="small")
    ax.set_ylim(top=1.8)
    ax.set_xlabel(DIFFERENCE)
    add_legend(ax.figure, [("edit", "o"), ("control", "x")])
    ax.figure.savefig(OUT / "differences.png", dpi=100)


def draw_recorded(table, tests, koi):
    koi = koi[koi.edit != TUNED].set_index("edit").rename(columns={"diff_vs_tuned": "difference"})
    ranked = tests.loc["uneven"].join(koi.kind).sort_values("difference", ascending=False)
    arms = list(ranked.sort_values("kind", kind="stable").index)
    panels = {
        "Uneven error bars": (tests.loc["uneven"], table[table.setting == "uneven"]),
        "Equal error bars": (tests.loc["equal"], table[table.setting == "equal"]),
        "Real error bars (KOI)": (koi, table[:0]),
    }
    figure = Figure(figsize=(9, 4), layout="constrained")
    axes = figure.subplots(1, 3, sharey=True, width_ratios=[2, 1.2, 1.2])
    for ax, (title, (means, by_set)) in zip(axes, panels.items(), strict=True):
        for height, arm in enumerate(means.loc[arms].itertuples()):
            colour = colour_of(arm.verdict, arm.least_margin)
            marker = "o" if koi.kind[arm.Index] == "edit" else "x"
            ax.hlines(height, 100 * arm.ci_low, 100 * arm.ci_high, color=colour)
            ax.plot(100 * arm.difference, height, marker, color=colour)
            gaps = 100 * by_set.diff_vs_tuned[by_set.edit == arm.Index]
            ax.plot(gaps, np.full(len(gaps), height - 0.28), "|", color="black", markersize=4)
        ax.axvline(0, color="black", linewidth=0.8)
        ax.spines[["top", "right"]].set_visible(False)
        ax.set_title(title, fontsize="medium")
    axes[0].set_yticks(range(len(arms)), arms)
    figure.supxlabel(f"{DIFFERENCE}, with 95% intervals", fontsize="medium")
    add_legend(figure, [("edit", "o"), ("control", "x"), ("one data set", "|")])
    figure.savefig(OUT / "recorded.png", dpi=100)


def main():
    every = ["added", "recorded", "koi", "summary"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--koi", type=Path, metavar="CSV")
    parser.add_argument("--jobs", type=int, metavar="N")
    args = parser.parse_args()
    parts = args.parts or every
    if not set(parts) <= set(every):
        parser.error(f"the parts are {', '.join(every)}")
    if "koi" in parts and args.koi:
        run(koi_cases(args.koi), "koi.csv", args.jobs)
    elif "koi" in parts:
        print("Skipping the Kepler objects, whose table is not bundled: give its path as --koi.")
    if "recorded" in parts:
        run(recorded_cases(), "recorded.csv", args.jobs)
    if "added" in parts:
        run(added_cases(), "comparisons.csv", args.jobs)
    if "summary" in parts:
        summarise()


if __name__ == "__main__":
    main()
