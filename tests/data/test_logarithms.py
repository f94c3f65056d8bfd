import numpy as np
import pytest
from scipy import stats

from perturb.noise import noisy_rows


def test_the_noise_on_a_logarithm_is_that_of_the_sampled_values(read, table):
    rows = table(flux=lambda i: 5.0**i, flux_err=lambda i: 5.0**i * (i + 1) / 2000)
    raw, logged = (read(rows, errors="{}_err", log=log) for log in (None, "FLUX"))
    assert logged.feature_names == ["mass", "log(flux)"]
    np.testing.assert_allclose(logged.X, np.c_[raw.X[:, 0], np.arange(40) * np.log(5)])
    assert "(--log)" in " ".join(raw.warnings)
    assert not logged.warnings

    sampled = noisy_rows(raw.X, raw.noise).sample(np.random.default_rng(0), 5000)
    sampled[..., 1] = np.log(sampled[..., 1])
    squares = (sampled - logged.X) ** 2
    gap = squares.mean(axis=0) - noisy_rows(logged.X, logged.noise).var
    assert np.all(np.abs(gap) <= 4.5 * stats.sem(squares))


def test_rows_with_no_logarithm_are_dropped_and_counted(read, table):
    data = read(table(flux=lambda i: i - 1.0, flux_err=lambda i: 1), errors="{}_err", log="f*")
    assert data.row_numbers.tolist() == list(range(4, 42))
    assert "no logarithm (a: 1, b: 1) in 'flux' (2). Row numbers: 2, 3." in " ".join(data.notes)
    assert "rough stand-in for them. Rows by feature: 'flux' (1)." in " ".join(data.warnings)


@pytest.mark.parametrize(
    ("columns", "log", "cause"),
    [
        ({"flux": lambda i: i / 3 - 5}, "flux", "needs values above 0"),
        ({"site": lambda i: "NS"[i < 9]}, "site", "choose from 'mass'"),
        ({"log(mass)": lambda i: i / 3}, "mass", "is a column already"),
    ],
)
def test_a_column_that_cannot_be_replaced_is_refused(refusal, table, columns, log, cause):
    assert cause in refusal(table(**columns), log=log)
