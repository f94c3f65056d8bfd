"""A study's parts, and the rows that they use."""

import numpy as np
import pytest
from sklearn.svm import SVC

from perturb import (
    GaussianNoise,
    Linear,
    Matern,
    check_moments,
    load_dataset,
    measure_error,
    run_study,
)
from perturb.cli.models import named_models
from perturb.studies.run import Run
from perturb.studies.subsample import subsample


@pytest.mark.slow
def test_a_rows_covariance_reaches_every_part_of_the_study():
    """The classes differ along x0 − x1, which noise that is shared by both leaves alone."""
    rng = np.random.default_rng(0)
    y = np.arange(40) % 2
    X = np.outer(y, [1, -1]) + rng.normal(size=(40, 1)) + 0.1 * rng.normal(size=(40, 2))
    noise = GaussianNoise(cov=rng.uniform(0.5, 1, (40, 1, 1)) * np.array([[1, 0.99], [0.99, 1]]))
    model, shared = SVC(kernel="linear"), {"test_noise": noise, "cv": 2, "draws": 20, "rng": 0}
    found = run_study(model, X, y, levels=[1], **shared).data
    line = found["models"][0]["curve"][1]
    assert line["measured"] == measure_error(model, X, y, **shared).error
    # Without the correlation, these errors are over 10%.
    assert max(line["predicted"], min(arm["error"] for arm in found["edits"]["table"])) < 0.01
    check = check_moments(Linear(), X, noise, rng=0)
    assert found["models"][0]["check"]["max_z"] == pytest.approx(check.max_z)


@pytest.mark.parametrize("standardise", [False, True])
def test_the_default_length_scale_is_the_width_of_scikit_learns_default_gamma(standardise):
    """With a huge alpha the rational quadratic kernel is the RBF kernel."""
    data = load_dataset("sonar")
    options = {"C": 1.0, "alpha": 1e6, "scale": standardise}
    models = named_models(data, options, ["rbf", "rq"]).values()
    rbf, rq = (model.fit(data.X, data.y).decision_function(data.X) for model in models)
    np.testing.assert_allclose(rq, rbf, atol=0.005)


@pytest.mark.parametrize("damage", [b"", b"null", b"{}", b"[1, 2]", b"\xff\x00", "cut", "digit"])
def test_a_damaged_part_is_computed_again(damage, tmp_path):
    run = Run(folder=tmp_path)
    run.part("a", lambda: {"error": 0.25})
    assert run.part("a", lambda: "not resumed") == {"error": 0.25}
    (file,) = tmp_path.iterdir()
    whole = file.read_bytes()
    file.write_bytes(
        {"cut": whole[:-1], "digit": whole.replace(b"0.25", b"0.35")}.get(damage, damage)
    )
    assert run.part("a", lambda: {"error": 0.5}) == {"error": 0.5}


def test_parts_side_by_side_resume_one_by_one(tmp_path):
    run = Run(folder=tmp_path)
    run.part("b", lambda: "stored")
    assert run.parts_side_by_side({"a": int, "b": dict, "c": list}) == [0, "stored", []]
    assert run.part("c", dict) == []


def test_a_subsample_keeps_groups_whole_and_a_rare_class_in_enough_of_them():
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.repeat(np.arange(200), rng.integers(1, 6, 200)))
    y = groups < 8
    kept = subsample(y, 100, seed=0, groups=groups, min_rows=1, min_groups=4)
    np.testing.assert_array_equal(kept, np.flatnonzero(np.isin(groups, groups[kept])))
    assert len(set(groups[kept][y[kept]])) == 4
    assert 100 <= len(kept) <= 125


@pytest.mark.slow
def test_a_kernel_with_no_derivation_is_still_checked(tmp_path):
    X = np.random.default_rng(0).normal(size=(20, 2))
    options = {"test_noise": 0.3, "draws": 4, "skip": ["curve", "budget", "edits"], "rng": 0}
    results = run_study(SVC(kernel=Matern() + Linear()), X, np.arange(20) % 2, **options)
    (model,) = results.data["models"]
    assert model["derivation"] is None
    assert model["check"]["passed"]
    results.save(tmp_path)
    assert "not derived in symbols" in (tmp_path / "report.html").read_text(encoding="utf-8")
