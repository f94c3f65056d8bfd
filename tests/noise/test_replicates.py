import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from perturb import GaussianNoise


@pytest.mark.parametrize("count", [2, 3, 6])
@pytest.mark.parametrize("kind", ["std", "relative"])
def test_the_noise_is_recovered_in_the_form_that_fits(kind, count):
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(3000), count)
    sizes = np.array([0.02, 0.3])
    X = GaussianNoise(**{kind: sizes}).sample(rng.lognormal(1, 1, (3000, 2))[groups], rng=rng)
    X[::50, 0] = np.nan
    for relative in (kind == "relative", None):
        found = GaussianNoise.from_replicates(X, groups, relative=relative)
        assert_allclose(getattr(found, kind), sizes, rtol=4 / np.sqrt(6000 * (count - 1)))


def test_lone_rows_count_for_nothing_and_a_frame_keeps_its_names():
    table = pd.DataFrame({"a": [1.0, 3.0, 100.0], "b": [0.0, 0.0, 7.0]}, index=[5, 5, 9])
    noise = GaussianNoise.from_replicates(table, ["x", "x", "y"])
    assert_allclose(noise.std, [np.sqrt(2), 0])
    with pytest.raises(ValueError, match="order"):
        noise.sample(table[["b", "a"]])


@pytest.mark.parametrize(
    ("X", "groups", "message"),
    [
        ([[1.0], [2.0]], [0, 1], "no object has two values"),
        ([[1.0], [2.0]], [0], "one object for each of 2 rows"),
        ([[1.0], [np.inf]], [0, 0], "infinite"),
    ],
)
def test_bad_input_is_refused(X, groups, message):
    with pytest.raises(ValueError, match=message):
        GaussianNoise.from_replicates(X, groups)
