"""Predict or refit: the one place where that is chosen.

The cavity method answers where it is reliable and not much dearer than refits. Otherwise seeded
refits do, unless the problem is too large for them. Costs are judged from the problem's shape
alone, so that answers repeat.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np
from sklearn.base import clone

from perturb.error.cavity.diagnostics import diagnose_size
from perturb.error.cavity.fold import TEST_COPIES
from perturb.error.cavity.parts import posterior_samples
from perturb.error.cavity.response import PredictedResponse
from perturb.error.cavity.solve import MAX_LINEAR_FEATURES
from perturb.error.metrics import POINT, Unit
from perturb.error.problem import Problem
from perturb.error.response import Outcome, RefittedResponse
from perturb.error.trial import warn_of_unconverged
from perturb.kernels.rbf import is_plain_rbf
from perturb.models.description import KernelInputs, KernelModel
from perturb.models.fitting import UnsupportedModel

DRAWS = 100
MAX_COST_RATIO = 3  # of a prediction to that many refits
MAX_STDERR = 0.4 * POINT  # of the refits' mean, so that a miss of 2 points is five of them
MIN_DRAWS, MAX_DRAWS = 20, 10_000
MAX_SHORTFALL = 6  # with a sixth of the draws that it needs, two standard errors are 2 points
MAX_SECONDS, MAX_EXTRA_SECONDS = 120, 20  # for a round of refits, and for one that only sharpens it
TYPICAL_BASIS = 128

_RANDOM_TERMS = "The cavity method takes no BatchNoise or CustomNoise."
_DEARER = "The cavity method would take several times as long as refitting."
_UNSETTLED = (
    "The error swings so widely that the refits which the problem's size allows leave its mean "
    "uncertain: use measure_error with more draws."
)

Answer = TypeVar("Answer", bound=Any)  # its `reasons` say why it is unreliable, if it is


@dataclass(eq=False)
class Choice:
    """The predicted and the refitted response of a problem, each made when it is first needed."""

    model: Any
    problem: Problem
    method: str = "auto"  # any other is forced
    draws: int = DRAWS
    seed: int = 0
    n_jobs: int | None = None
    refusal: str | None = None  # of a model that cannot be predicted, so that "auto" is "refit"

    def __post_init__(self) -> None:
        self.model = clone(self.model)
        if self.method == "auto":
            try:
                self.predicted = PredictedResponse(self.model, self.problem)
            except UnsupportedModel as error:
                self.method, self.refusal = "refit", str(error.args[0])

    @cached_property
    def predicted(self) -> PredictedResponse:
        return PredictedResponse(self.model, self.problem)

    def predict(
        self, question: Callable[[PredictedResponse], Answer]
    ) -> tuple[Answer | None, str | None]:
        """What `question` makes of the predicted response; or None, and why refits must answer."""
        if self.method == "refit":
            return None, self.refusal
        if self.problem.has_random_terms:
            return None, _RANDOM_TERMS
        if not self.may_refit:
            return question(self.predicted), None
        # The cheapest grounds come first.
        prediction, refit = self._seconds
        is_random = self.problem.train.var.any() or self.problem.test.var.any()
        is_dear = is_random and prediction > MAX_COST_RATIO * DRAWS * refit
        reasons: Sequence[str] = list(diagnose_size(self.problem)) or ([_DEARER] if is_dear else [])
        reasons = reasons or self.predicted.discrepancies or self.predicted.stated.reasons
        if not reasons:
            found = question(self.predicted)
            if not (reasons := found.reasons):
                return found, None
        return None, " ".join(reasons)

    def predict_stated(self) -> tuple[Outcome | None, str | None]:
        """The same for the outcome of the noise as stated."""
        return self.predict(attrgetter("by_mean_gram" if self.method == "mean-gram" else "stated"))

    @property
    def may_refit(self) -> bool:
        """Whether refits can stand in for a prediction that fails."""
        return self.method == "auto" and self._draws_within(MAX_SECONDS) >= MIN_DRAWS

    @cached_property
    def first_refits(self) -> RefittedResponse:
        """On the draws that were asked for, or as many as the problem's size allows."""
        model, draws = self.model, self.draws
        if self.method != "refit":
            model = _seeded(model)
            draws = min(draws, max(self._draws_within(MAX_SECONDS), MIN_DRAWS))
        return RefittedResponse.of(model, self.problem, draws, self.seed, self.n_jobs)

    @cached_property
    def refitted(self) -> RefittedResponse:
        """Refits that stand in for a prediction take enough draws to be as accurate as one."""
        response = self.first_refits
        if self.method != "refit":
            limit = min(self._draws_within(MAX_EXTRA_SECONDS), MAX_DRAWS)
            while response.draws < (wanted := _draws_needed(response, limit)):
                response = replace(response, draws=min(math.ceil(1.2 * wanted), limit))
        return response

    def refitted_outcome(self) -> Outcome:
        """That of the noise as stated. Refits too are unreliable if their mean is loose."""
        refits, outcome = self.refitted, self.refitted.stated
        warn_of_unconverged(refits.unconverged(outcome))
        margin = refits.critical_value * outcome.spread / math.sqrt(refits.draws)
        is_loose = margin > self.problem.metric.tolerance(outcome.error)
        return outcome.unreliable_for(_UNSETTLED) if is_loose else outcome

    @cached_property
    def _seconds(self) -> tuple[float, float]:
        return estimate_seconds(self.predicted.model, self.problem)

    def _draws_within(self, seconds: float) -> int:
        return int(seconds / self._seconds[1])


def check_method(method: object, problem: Problem, allowed: Sequence[str]) -> str:
    """Refuse a method that is not `allowed`, or that forces the theory on noise that it lacks."""
    if not isinstance(method, str) or method not in allowed:
        *first, last = map(repr, allowed)
        raise ValueError(f"method must be {', '.join(first)} or {last}, not {method!r}")
    if method in ("cavity", "mean-gram") and problem.has_random_terms:
        raise ValueError(f"method={method!r} takes no BatchNoise or CustomNoise: use method='auto'")
    return method


def why_not_predicted(model: Any, problem: Problem) -> str | None:
    """What keeps the model's error from being predicted, if anything does."""
    return Choice(model, problem).refusal


def _draws_needed(response: RefittedResponse, limit: int) -> float:
    """For the error and a chosen score to have `MAX_STDERR`, by the spread of the draws so far.

    It is at most `limit`, and a figure that would stay unreliable even then asks for none.
    """
    outcome, problem = response.stated, response.problem
    spreads = [
        metric.relative(outcome.by_draw(metric).std(ddof=1), outcome.value(metric))
        for metric in (problem.metric, problem.leading)
        if metric.unit != Unit.UNKNOWN
    ]
    needed = [float(spread / MAX_STDERR) ** 2 for spread in spreads]
    return min(max((count for count in needed if count <= MAX_SHORTFALL * limit), default=0), limit)


def _seeded(model: Any) -> Any:
    """The model with a seed wherever it has none, so that its refits repeat."""
    unseeded = (name for name, value in model.get_params().items() if value is None)
    return clone(model).set_params(
        **{name: 0 for name in unseeded if name.rpartition("__")[2] == "random_state"}
    )


def estimate_seconds(model: KernelModel, problem: Problem) -> tuple[float, float]:
    """The times of a prediction and of one draw's refits, taking every fold to be like the first.

    The coefficients are microseconds on one core of the benchmarks' machine, and are good to a
    factor of about 2: experiments/benchmarks/prediction_stress.py times the choices.
    """
    (train, test), folds = problem.folds[0], len(problem.folds)
    inputs = model.inputs(problem.train.gaussian[train])
    (n, d), scored, is_fixed = inputs.rows.X.shape, len(test), inputs.rows.is_clean
    classes = len(np.unique(problem.y)) if problem.metric.has_classes else 2
    is_linear = inputs.expectations.is_linear
    # One row's kernel values against all the training rows. RBF's come from compiled loops.
    kernel_row = 0.0013 * n * (1 + d / 50) * (1 if is_plain_rbf(model.kernel) else 2)
    kernel_row = 0.0 if is_linear else kernel_row

    drawing = 0.033 * d / folds  # a noisy row, which the folds share
    steps = 0.37 + (0.05 * min(d, 50) if is_linear else 0)  # for a row, in each of its pairs
    fit = n * (drawing + kernel_row + (classes - 1) * steps)
    if not (model.is_dual and model.loss.saturates):  # all but SVMs go through scikit-learn
        fit += 860
    refit = 180 + scored * (drawing + kernel_row) + (0 if problem.train.is_clean else fit)

    samples = posterior_samples(problem, classes)
    points = scored  # at which the scores are read
    if problem.test.var.any() and not (is_linear and classes == 2):
        copies = TEST_COPIES * (8 if is_linear or is_fixed else 1) // folds
        points = min(max(copies, 16 * scored), samples * scored)
    reading = points * (0.03 * d + (0.4 * kernel_row if is_fixed else 0))
    pair = 0.013 * samples * scored + (0 if is_fixed else _solving(inputs, 2 * n / classes, points))
    prediction = 2900 + fit + reading + math.comb(classes, 2) * pair
    return 1e-6 * folds * prediction, 1e-6 * folds * refit


def _solving(inputs: KernelInputs, n: float, points: int) -> float:
    """Microseconds to solve one pair of classes with `n` of the rows, and to read its scores."""
    rows, expectations, d = inputs.rows, inputs.expectations, inputs.rows.X.shape[1]
    if expectations.is_linear and d <= MAX_LINEAR_FEATURES:
        iterating = 40_000 if n < d else 5000  # with fewer rows than features it converges slowly
        return iterating + 0.001 * (n + d) * d**2 + 0.005 * points * d
    entry, method = 0.02, expectations.method(rows, rows)  # the mean of one noisy kernel value
    if method == "monte-carlo":
        entry = 20.0 + d
    elif expectations.is_per_feature:
        entry = 1.0 * d
    elif method == "quadrature":
        entry = (0.6 + d / 10) * (3 if rows.is_correlated and not rows.is_common else 1)
    basis = min(2 * n, TYPICAL_BASIS)
    features = n * (1.3 * basis + (0 if rows.is_common else 200))
    reading = points * (0.008 * basis + 0.005 * d)
    return 15_000 + features + reading + n * (n + basis + min(points, 512)) * entry
