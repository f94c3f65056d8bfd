"""Error columns whose names and positions disagree are never paired in silence."""

import numpy as np
import pandas as pd
import pytest

from perturb import Denoiser, GaussianNoise

VALUES = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["mass", "r"])
BARS = pd.DataFrame({"mass_err": np.full(30, 0.1), "r_err": 0.5})


def test_stacked_columns_must_be_in_the_order_of_their_names():
    table = VALUES.join(BARS)
    by_name = Denoiser(errors="{}_err").fit_transform(table)
    np.testing.assert_array_equal(Denoiser(errors="stacked").fit_transform(table), by_name)
    with pytest.raises(ValueError, match=r"give errors='\{\}_err'"):
        Denoiser(errors="stacked").fit(table[["mass", "mass_err", "r", "r_err"]])


def test_error_columns_that_were_not_named_are_warned_of():
    with pytest.warns(UserWarning, match="named like error bars"):
        Denoiser().fit(VALUES.join(BARS))


def test_noise_in_a_frame_of_error_columns_must_be_in_the_features_order():
    in_order = GaussianNoise(std=BARS).sample(VALUES, rng=0)
    np.testing.assert_array_equal(in_order, GaussianNoise(std=[0.1, 0.5]).sample(VALUES, rng=0))
    with pytest.raises(ValueError, match="another order"):
        GaussianNoise(std=BARS[["r_err", "mass_err"]]).sample(VALUES)


def test_a_frame_has_the_roles_that_read_table_gives_it():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(40, 2)), columns=["a_mean", "b"])
    frame = frame.assign(a_sd=0.9, b_sd=0.0, n=9, a_b_corr=0.5)
    with pytest.warns(UserWarning, match="correlations"):
        named = Denoiser(errors="{}_sd", n_components=1, random_state=0).fit(frame)
    assert named.get_feature_names_out().tolist() == ["a_mean", "b"]
    stacked = np.c_[frame[["a_mean", "b"]], np.tile([0.3, 0.0], (40, 1))]
    expected = Denoiser(errors="stacked", n_components=1, random_state=0).fit_transform(stacked)
    np.testing.assert_allclose(named.transform(frame), expected)
