"""An edit is neither handicapped for having settings, nor helped by seeing the scored rows."""

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV, StratifiedKFold

from perturb import RBF, EditedSVC, compare_edits, edits, load_dataset

FOLDS = StratifiedKFold(3, shuffle=True, random_state=0)


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_settings_and_of_arms_changes_nothing(seed, rows, quick):
    """On so few rows the inner errors often tie."""
    rng = np.random.default_rng(seed)
    grid = {"0__rank": [1, 2, 3, 8, 100, 200], "1__std": [0.0, 0.1]}

    def compare():
        shuffled = {key: rng.permutation(values).tolist() for key, values in grid.items()}
        arms = [
            ("chain", ([edits.Truncate(), edits.EntryNoise()], shuffled)),
            ("power", (edits.Power(), {"exponent": rng.permutation([0.5, 1, 2]).tolist()})),
        ]
        found = compare_edits(*rows(30 + seed), edits=dict(arms[:: rng.choice([1, -1])]), **quick)
        return found.choices.sort_values(["edit", "fold"], ignore_index=True)

    assert compare().equals(compare())


def test_an_arm_takes_the_best_inner_error_of_a_full_grid_search(rows, quick):
    X, y = rows(n=90)
    mine = {"mine": (edits.Truncate(), {"rank": [1, 2, 4, 30, 3]})}
    result = compare_edits(X, y, kernel=RBF(gamma=2.0), edits=mine, **quick)
    tuned = result.choices.query("edit == 'mine'").itertuples()
    for choice, (train, _) in zip(tuned, FOLDS.split(X, y), strict=True):
        grid = {"C": [2, 20], "kernel__gamma": [0.5, 2], "edit__rank": [1, 2, 4, 30, 3]}
        inner = StratifiedKFold(2, shuffle=True, random_state=choice.fold)
        search = GridSearchCV(EditedSVC(edit=edits.Truncate()), grid, cv=inner, refit=False)
        found = search.fit(X[train], y[train]).cv_results_
        rank = int(choice.settings.removeprefix("rank="))
        chosen = {"C": 2 * choice.C, "kernel__gamma": 2 * choice.gamma_factor, "edit__rank": rank}
        score = found["mean_test_score"][found["params"].index(chosen)]
        assert score == pytest.approx(found["mean_test_score"].max())


@pytest.mark.slow
def test_an_edit_whose_settings_hold_the_clean_matrix_does_about_as_well_as_the_baseline():
    data, ranks = load_dataset("sonar"), [1, 2, 3, 5, 10, 20, 50, 1000]
    orders = {"up": ranks, "down": ranks[::-1]}
    mine = {name: (edits.Truncate(), {"rank": order}) for name, order in orders.items()}
    result = compare_edits(data.X, data.y, edits=mine, standardise=True, repeats=2, rng=0)
    assert result.fold_errors.up.equals(result.fold_errors.down)
    up = result.to_frame().set_index("edit").loc["up"]
    assert up.ci_low <= 0 <= up.ci_high
    assert up.diff_vs_tuned < 0.02


class NewRows(edits.Edit):
    def __init__(self, function=None):
        self.function = function

    def edit_train(self, K, train):
        self.rng_ = train.rng
        return K

    def edit_new(self, K, X):
        return self.function(K, X, self.rng_)


@pytest.mark.parametrize(
    "function",
    [
        lambda K, X, rng: K - K.mean(axis=0),
        lambda K, X, rng: K / K.max(),
        lambda K, X, rng: K / K.std(axis=0),
        lambda K, X, rng: K * (1 + 1 / len(K)),
        lambda K, X, rng: (K + np.roll(K, 1, axis=0)) / 2,
        lambda K, X, rng: K.clip(max=np.quantile(K, 0.99)),
        lambda K, X, rng: K * np.exp(-((X - X.mean(axis=0)) ** 2).mean(axis=1))[:, None],
        lambda K, X, rng: K - K.mean(axis=0) + 0.1 * rng.normal(size=K.shape),
    ],
)
def test_an_edit_that_looks_at_the_rest_of_the_batch_is_refused(function, rows, quick):
    nested = [edits.Ridge(), [NewRows(function), edits.Power()]]
    with pytest.raises(ValueError, match=r"NewRows.edit_new .* depends on the other rows"):
        compare_edits(*rows(), edits=[nested], **quick)


@pytest.mark.parametrize(
    "function",
    [
        lambda K, X, rng: K - K.mean(axis=1, keepdims=True),
        lambda K, X, rng: K.astype(np.float32) @ np.eye(K.shape[1], dtype=np.float32),
        lambda K, X, rng: K + 0.1 * rng.normal(size=K.shape[::-1]).T,
        lambda K, X, rng: K + 1e-3 * np.random.default_rng().normal(size=K.shape),
    ],
)
def test_an_edit_that_treats_each_row_alone_is_taken_even_if_it_draws(function, rows, quick):
    result = compare_edits(*rows(), edits={"mine": NewRows(function)}, **quick)
    assert result.fold_errors.mine.notna().all()


def test_a_subclass_that_uses_the_scored_rows_error_bars_is_taken(rows, quick):
    class Same(edits.ExpectedGram):
        def edit_new(self, K, X):
            return super().edit_new(K, X)

    X, y = rows()
    mine = {"ours": edits.ExpectedGram(), "same": Same()}
    errors = compare_edits(X, y, recorded_noise=0.2 * np.abs(X), edits=mine, **quick).fold_errors
    assert errors.ours.equals(errors.same)
