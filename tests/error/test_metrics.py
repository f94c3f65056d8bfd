"""What a metric says of its own values."""

import numpy as np
import pytest
from sklearn.metrics import f1_score, make_scorer, max_error

from perturb.error.metrics import ERROR_RATE, RMSE, Unit, read_scoring

LABELS, TARGETS = np.array([0, 1, 1, 0]), np.array([0.5, 1.0, 2.0, 4.0])


def test_four_per_cent_of_an_rmse_counts_as_two_points():
    assert RMSE.tolerance(50.0) == pytest.approx(2.0)
    assert RMSE.relative(2.0, 50.0) == pytest.approx(ERROR_RATE.tolerance(0.3))
    assert RMSE.relative(0.0, 0.0) == 0
    assert (ERROR_RATE.default_budget(0.3), RMSE.default_budget(54.7)) == (0.01, 2.7)


def test_values_are_written_in_their_unit():
    auc = read_scoring("roc_auc", LABELS, ERROR_RATE)
    written = [metric.format(0.93712) for metric in (ERROR_RATE, auc, RMSE)]
    assert written == ["93.71%", "0.937", "0.9371"]
    assert [m.format_change(-0.012) for m in (ERROR_RATE, auc)] == ["1.20 points", "0.012"]
    assert (auc.cost(0.9, 0.65), ERROR_RATE.cost(0.25, 0.5)) == (0.25, 0.25)


@pytest.mark.parametrize(
    ("scoring", "y", "name", "label", "unit"),
    [
        ("roc_auc", LABELS, "roc_auc", "ROC AUC", Unit.FRACTION),
        ("matthews_corrcoef", LABELS, "matthews_corrcoef", "matthews corrcoef", Unit.FRACTION),
        ("neg_log_loss", LABELS, "neg_log_loss", "negated log loss", Unit.LOSS),
        ("r2", TARGETS, "r2", "R²", Unit.FRACTION),
        (make_scorer(f1_score, pos_label=0), LABELS, "score", "F1 for class 0", Unit.FRACTION),
        (
            make_scorer(max_error, greater_is_better=False),
            TARGETS,
            "score",
            "negated max error",
            Unit.LOSS,
        ),
        (lambda model, X, y: 7.0, LABELS, "score", "score", Unit.UNKNOWN),
    ],
)
def test_a_score_knows_its_name_and_unit(scoring, y, name, label, unit):
    scorer = read_scoring(scoring, y, RMSE if y is TARGETS else ERROR_RATE)
    assert (scorer.name, scorer.label, scorer.unit, scorer.is_score) == (name, label, unit, True)


@pytest.mark.parametrize(("labels", "negative"), [((0, 1), 0), ((1, 2), 2), (("a", "b"), "a")])
def test_specificity_is_the_recall_of_the_other_class(labels, negative):
    y = np.repeat(labels, 4)
    always_negative = np.full(8, negative)
    assert read_scoring("specificity", y, ERROR_RATE).score(y, always_negative, y) == 1
