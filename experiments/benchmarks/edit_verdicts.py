"""Can compare_edits be believed? False wins where nothing can be won, and power on a known win.

Name any of `power`, `added` and `recorded` to run those parts alone.
"""

import sys

import numpy as np
from harness import record
from recordings import record_rows
from scipy.stats import binomtest, ttest_rel

from perturb import compare_edits, edits, load_dataset

ROWS = 60
NOISY_SIDES = ((), ("train_noise",), ("test_noise",), ("train_noise", "test_noise"))
# The outer folds, which the test rests on, are the default ones in both forms.
LIGHT = {"budget": 4, "inner_folds": 2, "copies": 2}
FORMS = {"light search": (64, LIGHT), "defaults": (8, {})}
IDLE_TABLES = 60
RECORDED_TABLES = 30  # of each kind


def shuffled_table(seed, options):
    """`has_winner` for real rows with shuffled labels, under added noise."""
    rng = np.random.default_rng(seed)
    data = load_dataset(("wisconsin", "sonar")[seed % 2])
    rows = rng.choice(len(data.y), ROWS, replace=False)
    X, y = data.X[rows], rng.permutation(data.y[rows])
    noise = dict.fromkeys(NOISY_SIDES[seed // 2 % 4], X.std(axis=0))
    return has_winner(compare_edits(X, y, standardise=True, rng=rng, **noise, **options))


def idle_settings(seed):
    """`has_winner` for real labels, and one edit whose many settings only jitter the matrix.

    It is the only edit, and gets eight times the baseline's tries: the easiest way to a false win.
    """
    rng = np.random.default_rng(seed)
    data = load_dataset(("wisconsin", "sonar", "ionosphere")[seed % 3])
    rows = rng.choice(len(data.y), ROWS, replace=False)
    jitter = edits.EntryNoise(std=0.01, relative=True), {"scale": np.linspace(0.5, 4, 8)}
    options = {"edits": [jitter], "standardise": True, "rng": rng, **LIGHT}
    return has_winner(compare_edits(data.X[rows], data.y[rows], **options))


def has_winner(result):
    """Whether an edit wins: by the verdict, and by a plain t-test against the fixed baseline."""
    table, errors = result.to_frame(), result.fold_errors
    ahead = table.edit[(table.kind == "edit") & (table.diff_vs_fixed < 0)]
    naive = any(ttest_rel(errors[name], errors["Clean, fixed"]).pvalue < 0.05 for name in ahead)
    return bool(result.winners), naive


def false_wins(form, outcomes):
    wins, naive = np.sum(outcomes, axis=0)
    return {
        "form": form,
        "tables": len(outcomes),
        "with_a_winner": wins,
        "upper_95": binomtest(wins, len(outcomes), alternative="less").proportion_ci().high,
        "with_a_naive_winner": naive,
    }


def added():
    rows, first = [], 0
    for form, (tables, options) in FORMS.items():
        rows.append(false_wins(form, [shuffled_table(first + k, options) for k in range(tables)]))
        first += tables
    rows.append(false_wins("idle settings", [idle_settings(seed) for seed in range(IDLE_TABLES)]))
    record("edit_calibration", rows)


def shuffled_recording(seed):
    """Real rows with uneven error bars, and labels that have nothing to do with them."""
    rows = record_rows(("wisconsin", "wine")[seed % 2], 0.6, uneven=True, seed=seed, rows=ROWS)
    return rows.values, np.random.default_rng(seed).permutation(ROWS) % 2, rows.std


def idle_error_bars(seed):
    """Two round Gaussian classes with equal error bars, which leave the best boundary as it is."""
    y = np.arange(ROWS) % 2
    return np.random.default_rng(seed).normal(size=(ROWS, 4)) + 0.8 * y[:, None], y, 0.6


def recorded():
    """Only the arms that are always there, since a smaller family makes a win easier."""
    rows, every = [], []
    for make in (shuffled_recording, idle_error_bars):
        outcomes = []
        for seed in range(RECORDED_TABLES):
            X, y, bars = make(seed)
            options = {"recorded_noise": bars, "edits": [], "standardise": True, "rng": seed}
            outcomes.append(has_winner(compare_edits(X, y, **options, **LIGHT)))
        rows.append(false_wins(make.__name__.replace("_", " "), outcomes))
        every += outcomes
    record("edit_calibration_recorded", [*rows, false_wins("both", every)])


def power():
    data, rows = load_dataset("ionosphere"), []
    for seed in range(4):
        noise = data.X.std(axis=0)
        result = compare_edits(data.X, data.y, test_noise=noise, standardise=True, rng=seed)
        table = result.to_frame().set_index("edit")
        for arm in ("Clean, tuned", "ExpectedGram", "NoiseAwareSVC", "Intercept refit"):
            found = table.loc[arm, ["error", "p_adjusted", "verdict"]]
            rows.append({"seed": seed, "arm": arm, **found})
    record("edit_power", rows)


if __name__ == "__main__":
    parts = {"power": power, "added": added, "recorded": recorded}
    for name in sys.argv[1:] or parts:
        parts[name]()
