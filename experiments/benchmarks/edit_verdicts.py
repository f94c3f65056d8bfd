"""Can `compare_edits` be believed? False wins where nothing can be won, and power on a real win.

Each problem is made from a seed, as rows, labels and options for the comparison.
"""

import numpy as np
from harness import on_all_cores, record, sample
from scipy.stats import binomtest, ttest_rel

from perturb import compare_edits, edits, load_dataset

ROWS = 60
NOISY_SIDES = ((), ("train_noise",), ("test_noise",), ("train_noise", "test_noise"))
# The outer folds, which the test rests on, stay as they are by default.
LIGHT_SEARCH = {"budget": 4, "inner_folds": 2, "copies": 2}


def real_rows(name, rng, count=ROWS):
    data = load_dataset(name)
    rows = rng.choice(len(data.y), count, replace=False)
    return data.X[rows], data.y[rows]


def shuffled_labels(seed, rng):
    X, y = real_rows(("wisconsin", "sonar")[seed % 2], rng)
    return X, rng.permutation(y), dict.fromkeys(NOISY_SIDES[seed // 2 % 4], X.std(axis=0))


def idle_settings(seed, rng):
    """One edit that only jitters the matrix, with eight times the baseline's tries."""
    X, y = real_rows(("wisconsin", "sonar", "ionosphere")[seed % 3], rng)
    jitter = edits.EntryNoise(std=0.01, relative=True), {"scale": np.linspace(0.5, 4, 8)}
    return X, y, {"edits": [jitter]}


def idle_error_bars(seed, rng):
    """Error bars with nothing to offer. Leaving out the edits makes a false win easier."""
    y = np.arange(ROWS) % 2
    if seed % 2:  # equal ones on two round classes leave the best boundary as it is
        X, std = rng.normal(size=(ROWS, 4)) + 0.8 * y[:, None], 0.6
    else:  # uneven ones, on rows that have nothing to do with the labels
        truth, _ = real_rows("wisconsin", rng)
        std = 0.6 * truth.std(axis=0) * rng.lognormal(size=truth.shape)
        X = rng.normal(truth, std)
    return X, y, {"recorded_noise": std, "edits": []}


def noisy_ionosphere(count):
    """One class surrounds the other, so training for the test noise gains several points."""

    def problem(seed, rng):
        X, y = real_rows("ionosphere", rng, count)
        return X, y, {"test_noise": X.std(axis=0)}

    return problem


# Each one's maker, and its number of tables.
NO_GAIN = {
    "Shuffled labels": (shuffled_labels, 40),
    "Idle settings": (idle_settings, 40),
    "Idle error bars": (idle_error_bars, 20),
}
REAL_GAIN = {f"Ionosphere, {count} rows": (noisy_ionosphere(count), 6) for count in (60, 200)}


def has_winner(make, seed):
    """Whether an edit wins: by the verdict, and by a plain t-test against the untuned baseline."""
    rng = np.random.default_rng(seed)
    X, y, options = make(seed, rng)
    result = compare_edits(X, y, standardise=True, rng=rng, **options, **LIGHT_SEARCH)
    table, errors = result.to_frame(), result.fold_errors
    ahead = table.edit[(table.kind == "edit") & (table.diff_vs_fixed < 0)]
    naive = any(ttest_rel(errors[name], errors["Clean, fixed"]).pvalue < 0.05 for name in ahead)
    return bool(result.winners), naive


def count_wins(name, outcomes, can_win):
    wins, naive = np.sum(outcomes, axis=0)
    bound = binomtest(wins, len(outcomes), alternative="less").proportion_ci().high
    return {
        "Problem": name,
        "A real gain": can_win,
        "Tables": len(outcomes),
        "With a winner": wins,
        "95% upper bound, %": None if can_win else 100 * bound,
        "By a plain t-test": naive,
    }


def outcomes_of(problems):
    return {
        name: on_all_cores(has_winner, [(make, seed) for seed in sample(range(tables), 1)])
        for name, (make, tables) in problems.items()
    }


if __name__ == "__main__":
    false = outcomes_of(NO_GAIN)
    false["All three"] = [outcome for outcomes in false.values() for outcome in outcomes]
    rows = [count_wins(*line, can_win=False) for line in false.items()]
    rows += [count_wins(*line, can_win=True) for line in outcomes_of(REAL_GAIN).items()]
    record("edit_verdicts", rows)
