"""The sizes of noise that the options state."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from perturb.cli.options import make_parser
from perturb.cli.sample import read_sample


@pytest.fixture
def sample(tmp_path):
    """From a study's options to its rows with their noise, and their summary."""
    rows = np.arange(40)
    table = {"mass": np.sin(rows), "flux": 1.3**rows, "site": np.where(rows < 9, "N", "S")}
    pd.DataFrame(table).assign(label=list("ab") * 20).to_csv(tmp_path / "t.csv", index=False)
    command = ["study", str(tmp_path / "t.csv"), "--out", "unused"]
    return lambda options: read_sample(make_parser().parse_args(command + options.split()))[1:3]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--noise 0.5", lambda X: 0.5),
        ("--noise flux=2", lambda X: [0, 2]),
        ("--noise-percent 5", lambda X: 0.05 * abs(X)),
        ("--noise 5%,1%", lambda X: [0.05, 0.01] * abs(X)),
        ("--noise-spread 0.1", lambda X: 0.1 * X.std(axis=0)),
    ],
)
def test_stated_noise_spares_one_hot_features(options, expected, sample):
    rows, _ = sample(options)
    std = np.broadcast_to(np.sqrt(rows.var), rows.X.shape)
    np.testing.assert_allclose(std[:, :2], np.broadcast_to(expected(rows.X[:, :2]), (40, 2)))
    assert rows.X.shape[1] == 4 and not std[:, 2:].any()


def test_the_features_that_an_option_leaves_out_are_said_to_have_none(sample):
    assert "2 on 'flux', and 0 on the rest" in sample("--noise flux=2")[1].noise


def test_a_percentage_on_a_logarithm_is_that_of_the_sampled_values(sample):
    raw, logged = (sample(f"--noise-percent 1 {log}")[0] for log in ("", "--log flux"))
    sampled = np.log(raw.sample(np.random.default_rng(0), 5000)[..., 1])
    squares = (sampled - logged.X[:, 1]) ** 2
    assert np.all(np.abs(squares.mean(axis=0) - logged.var[:, 1]) <= 4.5 * stats.sem(squares))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--noise 1 --noise-percent 1", "not allowed with"),
        ("--noise-spread -1", "at least 0"),
        ("--noise flx=1", "did you mean 'flux'"),
        ("--noise site=1", "categorical"),
        ("--noise mass=1,2", "must look like mass=0.2"),
    ],
)
def test_bad_stated_noise_is_refused(options, cause, sample):
    with pytest.raises(ValueError, match=cause):
        sample(options)
