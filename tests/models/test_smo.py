"""The compiled solver against libsvm. Nothing here lets libsvm stand in for it."""

import os
import shutil
import subprocess
import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from unittest import mock

import numpy as np
import pytest
from sklearn.svm import SVC, SVR

import perturb
from perturb import Matern, measure_error
from perturb.models.adapters import describe
from perturb.models.refit import Solver, solve
from perturb.models.solvers import smo
from perturb.models.solvers.compilation import CacheWarning

KERNELS = {
    "linear": {"kernel": "linear"},
    "rbf": {},
    "narrow rbf": {"gamma": 30.0},
    "polynomial": {"kernel": "poly", "coef0": 1.0, "degree": 2},
    "matern": {"kernel": Matern(nu=1.5, length_scale=2.0)},
}


def own_fit(estimator, X, y):
    model = describe(estimator)
    return smo.fit_copies(model, [X], model.targets(y))[0]


def classes(seed, count, d=4, n=90):
    rng = np.random.default_rng(seed)
    y = rng.permutation(n) % count
    return rng.standard_normal((2, n, d)) + rng.standard_normal((count, d))[y], y


def pair_scores(svc, X):
    values = svc.set_params(decision_function_shape="ovo").decision_function(X)
    return values if values.ndim == 2 else -values[:, None]


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("count", [2, 5])
@pytest.mark.parametrize("weights", [None, {0: 3.3, 1: 0.7}])
def test_classifiers_match_a_tightly_converged_libsvm(kernel, count, weights):
    (X, new), y = classes(count, count)
    settings = {"C": 7.0, "class_weight": weights, **KERNELS[kernel]}
    exact = pair_scores(SVC(tol=1e-8, **settings).fit(X, y), new)
    assert own_fit(SVC(tol=1e-5, **settings), X, y).scores(new) == pytest.approx(exact, abs=2e-3)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("epsilon", [0.0, 0.3])
def test_regressors_match_a_tightly_converged_libsvm(kernel, epsilon):
    (X, new), _ = classes(0, 2)
    y = 50 + np.sin(X[:, 0]) + X[:, 1] * X[:, 2]
    settings = {"C": 3.0, "epsilon": epsilon, **KERNELS[kernel]}
    exact = SVR(tol=1e-8, **settings).fit(X, y).predict(new)
    found = own_fit(SVR(tol=1e-5, **settings), X, y).scores(new)[:, 0]
    assert found == pytest.approx(exact, abs=2e-3)


@pytest.mark.parametrize("seed", range(5))
def test_it_stops_by_libsvms_rule(seed):
    (X, _), y = classes(seed, 2)
    K, signs, C = perturb.RBF(gamma=0.3)(X), 1.0 - 2 * y, 10.0
    (machine,) = smo.fit_smo(K, y, [C], np.ones(len(y)), max_iter=10_000)
    beta = machine.coefficients[:, 0]
    residuals = signs - K @ beta
    may_rise, may_fall = beta < (signs * C).clip(min=0), beta > (signs * C).clip(max=0)
    assert 1e-5 < residuals[may_rise].max() - residuals[may_fall].min() < 1e-3 + 1e-5
    assert beta.sum() == pytest.approx(0, abs=1e-10)


def test_a_fit_that_runs_out_of_steps_says_so():
    (X, _), y = classes(0, 2)
    (machine,) = smo.fit_smo(X @ X.T, y, [100.0], np.ones(len(y)), max_iter=5)
    assert (machine.converged, machine.steps) == (False, 5)


@pytest.mark.parametrize(
    ("settings", "d", "offset"),
    [({"C": 1e4}, 4, 0), ({}, 150, 0), ({"gamma": 1.0}, 4, 1e3)],
    ids=["large C", "many features", "distant clusters"],
)
def test_rbf_fits_past_the_limits_of_single_precision(settings, d, offset):
    (X, _), y = classes(1, 2, d)
    X[::2] += offset
    exact = pair_scores(SVC(tol=1e-8, **settings).fit(X, y), X)
    assert own_fit(SVC(tol=1e-5, **settings), X, y).scores(X) == pytest.approx(exact, abs=2e-3)


def test_a_small_cache_of_rows_gives_the_same_fit():
    (X, _), y = classes(2, 2)
    n, signs = len(y), np.where(y == y[0], 1.0, -1.0)
    problem = (np.arange(n), signs, np.stack([signs.clip(max=0), signs.clip(min=0)]), 0.0, 1e-3)
    duals = np.zeros((2, n))
    for rows, beta in zip((2, n), duals, strict=True):
        memory = np.empty(rows * n, np.float32)
        smo.compiled_loops().solve(X.astype(np.float32), False, *problem, 10**5, memory, beta)
    assert duals[0].any()
    assert np.array_equal(*duals)


def test_fits_that_only_libsvm_can_repeat_are_left_to_it():
    (X, _), y = classes(3, 2)
    assert own_fit(SVC(C=1e-3), X, y) is None  # every row is at its bound, so b is not unique
    assert own_fit(SVR(epsilon=0), X, 1e-3 * X[:, 0]) is None  # it stops almost at once
    model = describe(SVC(C=1e-3))
    (machine,) = solve(Solver.SMO, model, [X], model.targets(y))
    assert machine.scores(X) == pytest.approx(pair_scores(SVC(C=1e-3).fit(X, y), X))


def test_an_indefinite_kernel_stays_with_libsvm():
    (X, _), y = classes(4, 2)
    solvers = [
        measure_error(SVC(kernel="poly", coef0=coef0), X, y, train_noise=0.1, draws=60).solver
        for coef0 in (1.0, -1.0)
    ]
    assert solvers == ["batched-smo", "libsvm"]


def test_measuring_a_regressor_gives_what_its_own_fits_do():
    (X, _), _ = classes(5, 2)
    y, options = np.sin(X[:, 0]) + X[:, 1], {"train_noise": 0.3, "draws": 60, "rng": 0}

    class Opaque(SVR):
        pass

    ours, plain = (measure_error(model, X, y, **options) for model in (SVR(), Opaque()))
    assert (ours.solver, plain.solver) == ("batched-smo", "plain")
    assert ours.draw_errors == pytest.approx(plain.draw_errors, abs=1e-3)


@pytest.mark.slow
def test_an_install_that_cannot_be_written_to_compiles_once(tmp_path):
    package = tmp_path / "site" / "perturb"
    shutil.copytree(Path(perturb.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    (package / "models" / "solvers" / "__pycache__").touch()  # unlike a mode, this stops root too
    script = (
        "from perturb.models.solvers.smo_loops import solve; "
        "print(solve.stats.cache_path, len(solve.stats.cache_hits))"
    )
    env = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    env |= {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    command = [sys.executable, "-W", "error", "-c", script]
    runs = [subprocess.check_output(command, cwd=package.parent, env=env, text=True) for _ in "12"]
    assert [run.split()[-1] for run in runs] == ["0", "1"]
    assert not runs[0].startswith(str(package))


def test_a_damaged_cache_is_named_and_replaced(tmp_path):
    source = tmp_path / "loops.py"
    source.write_text(
        "from perturb.models.solvers.compilation import compiled\n"
        "@compiled('f8(f8)')\n"
        "def double(x):\n"
        "    return 2 * x\n"
    )

    def load():
        spec = spec_from_file_location("loops", source)
        spec.loader.exec_module(module := module_from_spec(spec))
        return module.double

    with mock.patch.dict(sys.modules, loops=ModuleType("loops")):
        folder = Path(load().stats.cache_path)
        for pattern in ("loops*.nbi", "loops*.nbc"):
            for file in folder.glob(pattern):
                file.write_bytes(file.read_bytes()[:40])
            with pytest.warns(CacheWarning, match=r"was damaged.*NUMBA_CACHE_DIR"):
                assert load()(2.0) == 4
            assert load().stats.cache_hits
