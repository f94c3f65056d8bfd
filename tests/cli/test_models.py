"""The options for a target, a model, a score and groups."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR, LinearSVC

from perturb import GaussianNoise, SavedResults, load_dataset, measure_error, read_table
from perturb.cli import main
from perturb.cli.models import named_models

QUICK = "--noise-on test --draws 2 --folds 2 --jobs 1 --skip curve,budget,edits,check"
CLASSES, TARGET = "--label status --drop dose", "--target dose --drop status"


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    rng, patient = np.random.default_rng(0), np.repeat(np.arange(20), 3)
    X = 10 + rng.normal(size=(60, 3)) + np.outer(patient % 2, [2, 0, 0])
    frame = pd.DataFrame(X.round(3), columns=["crp", "alt", "urea"]).assign(
        patient_id=[f"P{number}" for number in patient],
        status=np.where(patient % 2, "ill", "well"),
        dose=(X @ [30, 10, 0] + rng.normal(size=60)).round(2),
        batch=7,
    )
    path = tmp_path_factory.mktemp("clinic") / "clinic.csv"
    frame.to_csv(path, index=False)
    return path


@pytest.fixture
def run(table, tmp_path, monkeypatch):
    """Run a command, and return its results undrawn, since drawing takes most of the time."""
    saved = []
    monkeypatch.setattr(SavedResults, "save", lambda results, out: saved.append(results))

    def run(options, command="study"):
        assert main([command, str(table), *shlex.split(options), "--out", str(tmp_path)]) == 0
        return saved[-1]

    return run


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        (f"{CLASSES} --model logistic --pca 2 --C 3", [PCA(2), LogisticRegression(C=3)]),
        (f"{CLASSES} --model linear-svc", [LinearSVC()]),
        (f"{TARGET} --kernel rbf --C 1 --epsilon 2", [SVR(epsilon=2)]),
        (f"{TARGET} --model ridge --C 0.1 --pca 0.6", [PCA(0.6), Ridge(10)]),
        (f"{TARGET} --model kernel-ridge --gamma 0.1", [KernelRidge(kernel="rbf", gamma=0.1)]),
        (
            f"{TARGET} --model gp --kernel matern --length-scale 2 --C 10",
            [GaussianProcessRegressor(Matern(2), alpha=0.1, optimizer=None, normalize_y=True)],
        ),
    ],
)
def test_each_model_is_scikit_learns(options, steps, run, table):
    results = run(f"{options} --features crp,alt,urea --noise-percent crp=10,alt=2 {QUICK}")
    outcome = {"target": "dose"} if TARGET in options else {"label": "status"}
    data = read_table(table, features=["crp", "alt", "urea"], **outcome)
    noise = GaussianNoise(relative=[0.1, 0.02, 0])
    model = make_pipeline(StandardScaler(), *steps)
    options = {"test_noise": noise, "groups": data.groups, "cv": 2, "draws": 2, "rng": 0}
    measured = measure_error(model, data.X, data.y, **options)
    line = results.data["models"][0]["curve"][1]
    assert line["measured"] == pytest.approx(measured.error)
    assert line["predicted"] is not None


def test_tuning_searches_by_the_score_on_whole_groups(run, table):
    options = "--model ridge --tune --scoring neg_mean_absolute_error --groups patient_id"
    results = run(f"{TARGET} --features crp,alt {options} --noise 1 {QUICK}")
    data = read_table(table, features=["crp", "alt"], target="dose", groups="patient_id")
    shared = {"scoring": "neg_mean_absolute_error"}
    grid = {"ridge__alpha": [0.01, 0.1, 1, 10, 100]}
    search = GridSearchCV(make_pipeline(StandardScaler(), Ridge()), grid, cv=3, **shared)
    shared |= {"test_noise": 1, "groups": data.groups, "cv": 2, "draws": 2, "rng": 0}
    measured = measure_error(search, data.X, data.y, **shared)
    assert f"negated mean absolute error is measured at {measured.score:.4g}" in results.findings[1]


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "matern"])
def test_tuning_searches_every_kernels_width(kernel):
    options = {"kernel": [kernel], "scale": True, "tune": True, "scoring": None, "positive": None}
    (search,) = named_models(load_dataset("sonar"), options, []).values()
    assert [len(values) for values in search.param_grid.values()] == [3, 3]


def test_a_regressions_defaults_suit_its_units_and_its_saved_command_repeats_it(run):
    results = run(
        f"{TARGET} --features crp --kernel linear --max-rows 30 --noise-percent 5 {QUICK}"
    )
    spread = results.data["data"]["target"]["spread"]
    assert results.data["settings"]["C"] == pytest.approx(spread, rel=0.005)
    assert results.data["settings"]["noise_percent"] == "5"
    again = run(shlex.join([*shlex.split(results.data["command"])[3:-2], "--jobs=1"]))
    assert again.data == results.data


def test_an_id_that_repeats_groups_the_folds_as_if_it_were_named(run):
    options = f"{CLASSES} --noise 0.5 --kernel linear --max-rows 40 {QUICK}"
    by_default, named = run(options), run(f"{options} --groups patient_id")
    assert any("'patient_id' repeats" in note for note in by_default.data["data"]["notes"])
    assert by_default.data["models"] == named.data["models"]
    assert by_default.tables["fragile_rows"].groupby("group").size().tolist() == [3] * 14


def test_edits_gives_the_comparison_its_groups(table, monkeypatch, tmp_path):
    def compare_edits(X, y, *, groups, **options):
        raise ValueError(f"{len(set(groups))} groups")

    monkeypatch.setattr("perturb.studies.study.compare_edits", compare_edits)
    monkeypatch.setattr("perturb.cli._say", (said := []).append)
    main(["edits", str(table), *CLASSES.split(), "--groups", "patient_id", "--out", str(tmp_path)])
    assert said == ["error: 20 groups"]


def test_inspect_shows_a_target(table, capsys):
    assert main(["inspect", str(table), *TARGET.split(), "--groups", "patient_id"]) == 0
    assert re.search(r"Target dose \(from [\d.]+ to [\d.]+\)", capsys.readouterr().out)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (f"{CLASSES} --scoring r2", "is for regressors"),
        (f"{TARGET} --scoring recall", "is for classifiers"),
        (f"{TARGET} --scoring specificity --tune", "is for classifiers"),
        (f"{CLASSES} --scoring recal", "one of scikit-learn's names"),
        (f"{CLASSES} --scoring recall", "--positive"),
        (f"{CLASSES} --scoring neg_log_loss --tune", "needs predict_proba"),
        (f"{CLASSES} --groups batch", "1 group, too few for 5 folds"),
        (f"{CLASSES} --groups patient_id --max-rows 10", "far past --max-rows"),
        ("--target batch", "is 7 in every row"),
        (f"{TARGET} --model logistic", "is a classifier"),
        (f"{CLASSES} --model ridge", "is a regressor"),
        (f"{CLASSES} --model logistic --kernel rbf", "takes no --kernel"),
        (f"{TARGET} --model ridge --alpha 2", "its penalty is 1 / --C"),
        (f"{TARGET} --class-weight balanced", "takes no --class-weight"),
        (f"{CLASSES} --epsilon 1", "takes no --epsilon"),
        (f"{TARGET} --model gp --kernel poly", "takes only the kernels"),
        (f"{CLASSES} --pca 9", "--pca 9 is more than"),
        (f"{CLASSES} --pca 1.5", "a count, or a share"),
        (f"{CLASSES} --skip plots", "not 'plots'"),
        (f"{CLASSES} --noise-percent crpp=3", "noise-percent"),
        (f"{CLASSES} --noise-percent crp=-3", "--noise-percent for 'crp' must be at least 0"),
    ],
)
def test_bad_input_gets_one_line_before_any_work(options, cause, table, tmp_path, capsys):
    assert main(["study", str(table), *options.split(), "--out", str(tmp_path / "out")]) == 2
    output = capsys.readouterr()
    assert cause in output.err
    assert (output.out, output.err.count("\n")) == ("", 1)
    assert not (tmp_path / "out").exists()
