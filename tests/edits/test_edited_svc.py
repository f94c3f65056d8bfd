import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from perturb import RBF, EditedSVC, Linear, NoiseAwareSVC, edits


class Custom(edits.Edit):
    def __init__(self, function=None):
        self.function = function

    def edit_train(self, K, train):
        return self.function(K, train)

    def edit_new(self, K, X):
        return K


@pytest.mark.parametrize("class_weight", [None, "balanced", {"b": 4.0}])
@pytest.mark.parametrize("classes", [2, 3, 5])
def test_with_no_edit_it_is_svc(classes, class_weight, blobs):
    X, y, new = blobs(n=83, classes=classes)
    y = np.array(list("ebcad"))[y]
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    settings = {"C": 3.0, "class_weight": class_weight, "tol": 1e-8}
    ours, theirs = EditedSVC(**settings).fit(X, y, weights), SVC(**settings).fit(X, y, weights)
    assert_allclose(ours.decision_function(new), theirs.decision_function(new), atol=1e-5)
    assert_array_equal(ours.predict(new), theirs.predict(new))


def test_tied_votes_fall_as_in_libsvm():
    rng = np.random.default_rng(0)
    X, y, new = rng.normal(size=(100, 4)), np.arange(100) % 5, rng.normal(size=(300, 4))
    svc = SVC(tol=1e-8).fit(X, y)
    assert (svc.predict(new) != svc.decision_function(new).argmax(axis=1)).any()
    assert_array_equal(EditedSVC(tol=1e-8).fit(X, y).predict(new), svc.predict(new))


@pytest.mark.parametrize("precomputed", [False, True])
def test_rows_of_no_weight_are_as_if_absent(precomputed, blobs):
    X, y, new = blobs(classes=3)
    kept, kernel, edit = np.arange(60) % 4 > 0, RBF(gamma=0.3), edits.Power()
    expected = EditedSVC(kernel=kernel, edit=edit).fit(X[kept], y[kept]).decision_function(new)
    if precomputed:
        X, new, kernel = kernel(X), kernel(new, X), "precomputed"
    model = EditedSVC(kernel=kernel, edit=edit).fit(X, y, sample_weight=kept)
    assert_allclose(model.decision_function(new), expected, atol=1e-8)


def test_cross_validation_cuts_a_precomputed_matrix_both_ways(blobs):
    X, y, _ = blobs()
    given = cross_val_score(EditedSVC(kernel="precomputed", edit=edits.Ridge()), RBF()(X), y)
    assert_array_equal(given, cross_val_score(EditedSVC(kernel=RBF(), edit=edits.Ridge()), X, y))


def test_a_grid_search_reaches_the_kernel_and_the_edit(blobs):
    X, y, _ = blobs()
    pipeline = make_pipeline(StandardScaler(), EditedSVC(kernel=RBF(), edit=edits.Ridge()))
    grid = {"editedsvc__edit__alpha": [0.01, 1.0], "editedsvc__kernel__gamma": [1e4, 0.1]}
    search = GridSearchCV(pipeline, grid, cv=3).fit(pd.DataFrame(X, columns=list("abc")), y)
    best = search.best_estimator_[-1]
    assert best.kernel_.gamma == 0.1
    assert best.edit_.steps_[0].alpha == search.best_params_["editedsvc__edit__alpha"]


def test_a_grid_search_reaches_the_steps_of_a_chain_and_slices_error_bars(blobs):
    X, y, _ = blobs()
    model = EditedSVC(edit=edits.Chain([edits.ExpectedGram(), edits.Ridge()]))
    grid = {"edit__0__scale": [0.5], "edit__1": [edits.Truncate()], "edit__1__rank": [4]}
    search = GridSearchCV(model, grid, cv=3).fit(X, y, noise_std=np.abs(X) / 10)
    first, second = search.best_estimator_.edit_.steps_
    assert (first.scale, second.rank) == (0.5, 4)


@pytest.mark.parametrize("classifier", [EditedSVC, NoiseAwareSVC])
def test_a_grid_search_reaches_the_gamma_of_the_default_kernel(classifier, blobs):
    X, y, _ = blobs()
    gammas = [1e4, 0.1]
    ours = GridSearchCV(classifier(), {"kernel__gamma": gammas}, cv=3).fit(X, y)
    theirs = GridSearchCV(SVC(), {"gamma": gammas}, cv=3).fit(X, y)
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])


def test_a_grid_search_reaches_a_plain_list_by_position(blobs):
    X, y, _ = blobs()
    model = EditedSVC(edit=[edits.Power(), edits.Ridge()])
    search = GridSearchCV(model, {"edit__1__alpha": [7.0]}, cv=2).fit(X, y)
    assert search.best_estimator_.edit_.steps_[1].alpha == 7
    assert model.edit[1].alpha == 0.1
    for unreachable in (model, EditedSVC()):
        with pytest.raises(ValueError, match="step's position"):
            unreachable.set_params(edit__alpha=1.0)


def test_a_crawling_fit_inside_a_nested_chain_is_reported():
    X = 1000 * np.random.default_rng(0).normal(size=(40, 2))
    edit = [[edits.Conformal(strength=0), edits.Power(exponent=0.01)], edits.Ridge()]
    with pytest.warns(ConvergenceWarning, match="inside the edit"):
        EditedSVC(kernel=Linear(), edit=edit).fit(X, np.arange(40) % 2)


def test_an_indefinite_result_is_repaired_reported_or_refused(blobs):
    X, y, new = blobs()
    edit = edits.EntryNoise(std=0.2)
    repaired = EditedSVC(edit=edit, random_state=0).fit(X, y)
    clipped = EditedSVC(edit=[edit, edits.Clip()], random_state=0).fit(X, y)
    assert (repaired.repaired_, clipped.repaired_) == (True, False)
    assert repaired.negativity_ > 0 == clipped.negativity_
    assert_allclose(repaired.decision_function(new), clipped.decision_function(new))
    with pytest.warns(UserWarning, match="indefinite"):
        assert not EditedSVC(edit=edit, indefinite="warn").fit(X, y).repaired_
    with pytest.raises(ValueError, match="indefinite"):
        EditedSVC(edit=edit, indefinite="raise").fit(X, y)


def test_an_indefinite_kernel_with_no_edit_is_svc_with_a_warning(blobs):
    X, y, _ = blobs()
    K = np.tanh(X @ X.T)
    with pytest.warns(UserWarning, match="indefinite"):
        model = EditedSVC(kernel="precomputed").fit(K, y)
    expected = SVC(kernel="precomputed").fit(K, y).decision_function(K)
    assert_allclose(model.decision_function(K), expected, atol=1e-9)


def test_a_crawling_fit_stops_and_says_so():
    X = 1000 * np.random.default_rng(0).normal(size=(40, 2))
    with pytest.warns(ConvergenceWarning, match="scale the features"):
        assert not EditedSVC(kernel=Linear(), C=10).fit(X, np.arange(40) % 2).converged_


def test_an_edit_sees_the_labels_weights_and_error_bars(blobs):
    X, y, _ = blobs()
    seen = []
    model = EditedSVC(edit=Custom(lambda K, train: seen.append(train) or K), class_weight={7: 2})
    model.fit(X, 7 * y, noise_std=np.abs(X))
    assert_array_equal(seen[0].y, 7 * y)
    assert_array_equal(seen[0].weights, 1 + y)
    assert_allclose(seen[0].noise.std, np.abs(X))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda K, _: np.triu(K), "Custom.edit_train returns must be symmetric"),
        (lambda K, _: K[1:, 1:], r"Custom.edit_train returns must be an array of shape \(60, 60\)"),
        (lambda K, _: None, "not NoneType"),
        (lambda K, _: K * np.nan, "Custom.edit_train returns has a NaN"),
        (lambda K, _: np.fill_diagonal(K, 0), "read-only"),
    ],
)
def test_a_faulty_edit_is_caught(function, message, blobs):
    with pytest.raises(ValueError, match=message):
        EditedSVC(edit=Custom(function)).fit(*blobs()[:2])


def test_noise_that_names_the_features_in_another_order_is_refused(blobs):
    X, y, _ = blobs()
    X = pd.DataFrame(X, columns=list("abc"))
    with pytest.raises(ValueError, match="another order"):
        EditedSVC(edit=edits.NoiseDraw(noise=X.std()[::-1])).fit(X, y)
    with pytest.raises(ValueError, match="another order"):
        EditedSVC(edit=edits.NoiseDraw()).fit(X, y, noise_std=X[list("cba")].abs())


def test_an_edit_must_say_what_becomes_of_new_rows():
    class TrainingOnly(edits.Edit):
        def edit_train(self, K, train):
            return K

    with pytest.raises(TypeError, match="edit_new"):
        TrainingOnly()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kernel": "rbf"}, "kernel must be a perturb kernel"),
        ({"edit": edits.Ridge}, "edit must be an instance"),
        ({"edit": edits.Chain(edits.Ridge())}, "steps must be a list"),
        ({"C": 0}, "C must be greater than 0"),
        ({"indefinite": "ignore"}, "indefinite must be"),
        ({"class_weight": "even"}, "class_weight must be"),
        ({"class_weight": {0: -1}}, "class_weight must hold"),
        ({"class_weight": {0: 0}}, "only one class"),
        ({"kernel": "precomputed"}, "square"),
    ],
)
def test_bad_settings_are_named(settings, message, blobs):
    with pytest.raises((TypeError, ValueError), match=message):
        EditedSVC(**settings).fit(*blobs()[:2])


def test_an_asymmetric_matrix_is_refused_and_leaves_no_half_fitted_model(blobs):
    X, y, _ = blobs()
    model = EditedSVC(kernel="precomputed").fit(RBF()(X), y)
    with pytest.raises(ValueError, match="symmetric"):
        model.fit(np.triu(RBF()(X)), y)
    with pytest.raises(NotFittedError):
        model.predict(RBF()(X))


@pytest.mark.parametrize("classes", [2, 3, 5])
def test_it_shows_the_coefficients_that_svc_shows_for_the_edited_matrix(classes, blobs):
    X, y, _ = blobs(n=83, classes=classes)
    y, kernel, edit = np.array(list("ebcad"))[y], RBF(gamma=0.3), edits.Ridge(alpha=0.2)
    settings = {"C": 3.0, "class_weight": {"b": 2.0}, "tol": 1e-9}
    ours = EditedSVC(kernel=kernel, edit=edit, **settings).fit(X, y)
    theirs = SVC(kernel="precomputed", **settings).fit(edit.apply(kernel(X)), y)
    for name in ("support_", "n_support_", "dual_coef_", "intercept_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-6, err_msg=name)
        assert not hasattr(EditedSVC(), name)


def test_support_counts_the_rows_of_no_weight(blobs):
    X, y, new = blobs()
    model = EditedSVC().fit(X, y, sample_weight=np.arange(60) % 3)
    scores = model.kernel_(new, X[model.support_]) @ model.dual_coef_[0] + model.intercept_
    assert_allclose(scores, model.decision_function(new), atol=1e-12)
