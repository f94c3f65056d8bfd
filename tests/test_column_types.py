"""perturb's own estimators give the same answer however the numbers and labels are stored."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from perturb import (
    Denoiser,
    EditedSVC,
    GaussianNoise,
    Linear,
    NoiseAwareSVC,
    PosteriorSVC,
    compare_edits,
    edits,
)

y = np.arange(36) % 2
FLOATS = pd.DataFrame(
    np.random.default_rng(0).integers(120, 220, (36, 2)) + 35.0 * y[:, None], columns=["a", "b"]
)
STORED = {
    "uint8": FLOATS.astype(np.uint8),
    "nullable": FLOATS.astype("UInt8"),
    "text": FLOATS.astype(int).astype(str),
    "categories": FLOATS.astype(int).astype("category"),
}
LABELS = pd.Series(pd.Categorical.from_codes(1 - y, ["well", "ill", "unseen"]))
NAMES = np.asarray(LABELS).astype(str)


@pytest.mark.parametrize("kind", STORED)
@pytest.mark.parametrize(
    "model",
    [
        EditedSVC(edit=edits.NoiseDraw(noise=GaussianNoise(relative=0.2)), random_state=0),
        NoiseAwareSVC(kernel=Linear(), noise=np.uint8([40, 20])),
        PosteriorSVC(noise=np.uint8([40, 20])),
    ],
)
def test_classifiers(model, kind):
    expected = model.fit(FLOATS, NAMES).decision_function(FLOATS)
    assert_allclose(model.fit(STORED[kind], LABELS).decision_function(STORED[kind]), expected)
    assert list(model.classes_) == ["ill", "well"]


@pytest.mark.parametrize("kind", STORED)
def test_denoiser(kind):
    model = Denoiser(errors={"a": "b"})
    assert_allclose(model.fit_transform(STORED[kind]), model.fit_transform(FLOATS))


def test_a_masked_value_is_missing():
    masked = np.ma.masked_greater(FLOATS.to_numpy(), 240)
    assert masked.mask.any()
    assert_allclose(*(Denoiser().fit_transform(X) for X in (masked, masked.filled(np.nan))))
    models = (PosteriorSVC().fit(X, y).predict_proba(X) for X in (masked, masked.filled(np.nan)))
    assert_allclose(*models)


@pytest.mark.parametrize("kind", STORED)
def test_comparisons(kind):
    quick = {"edits": [], "cv": 2, "repeats": 1, "inner_folds": 2, "budget": 2, "rng": 0}
    found, expected = (
        compare_edits(X, labels, train_noise=40, **quick).fold_errors
        for X, labels in ((STORED[kind], LABELS), (FLOATS, NAMES))
    )
    assert_array_equal(found, expected)


def test_a_comparison_refuses_a_column_of_words_by_its_name():
    X = FLOATS.assign(site=LABELS)
    with pytest.raises(ValueError, match=r"not numbers in .?site.*get_dummies"):
        compare_edits(X, y, test_noise=1.0)
    quick = {"edits": [], "cv": 2, "repeats": 1, "inner_folds": 2, "budget": 2}
    encoded = compare_edits(pd.get_dummies(X), y, standardise=True, **quick)
    assert encoded.fold_errors.max(axis=None) == 0  # since the site gives the class away
