"""Predict or refit: the one place where that is chosen.

The cavity method answers where it is reliable and not much dearer than refits. Otherwise seeded
refits do, unless the problem is too large for them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import Any, Protocol, TypeVar

from sklearn.base import clone

from perturb.error.cavity.diagnostics import MAX_VALIDATED_ROWS, UNVALIDATED_SIZE
from perturb.error.cavity.response import PredictedResponse, describe_predictable
from perturb.error.cost import Costs, estimate_costs
from perturb.error.metrics import POINT, Unit
from perturb.error.problem import Problem
from perturb.error.response import Outcome, RefittedResponse, Response
from perturb.models.discrepancy import UnsupportedModel

DRAWS = 100
MAX_COST_RATIO = 3  # of a prediction to that many refits
MAX_STDERR = 0.4 * POINT  # of the refits' mean, so that a miss of 2 points is five of them
MIN_DRAWS, MAX_DRAWS = 20, 10_000
MAX_SHORTFALL = 6  # with a sixth of the draws that it needs, two standard errors are 2 points
# For a round of refits, and for a longer one that only sharpens it, as `estimate_costs` reckons.
MAX_SECONDS, MAX_EXTRA_SECONDS = 120, 20

_RANDOM_TERMS = "The cavity method takes no BatchNoise or CustomNoise."
_DEARER = "The cavity method would take several times as long as refitting."
_UNSETTLED = (
    "The error swings so widely that the refits which the problem's size allows leave its mean "
    "uncertain: use measure_error with more draws."
)


class Judged(Protocol):
    """An answer that says why it is unreliable, if it is."""

    @property
    def reasons(self) -> tuple[str, ...]: ...


Answer = TypeVar("Answer", bound=Judged)


class Choice:
    """The predicted and the refitted response of a problem, each made when it is first needed.

    `method` is "auto", or "cavity" or "refit" to force one. For a model that cannot be predicted
    "auto" becomes "refit", and the predicted response raises `UnsupportedModel`.
    """

    def __init__(
        self,
        model: Any,
        problem: Problem,
        method: str = "auto",
        *,
        draws: int = DRAWS,
        seed: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.model, self.problem, self.method = clone(model), problem, method
        self._draws, self._seed, self.n_jobs = draws, seed, n_jobs
        self._refusal = None
        if method == "auto":
            try:
                self.predicted = PredictedResponse(self.model, problem)
            except UnsupportedModel as error:
                self.method, self._refusal = "refit", str(error.args[0])

    def answer(self, question: Callable[[Response], Answer]) -> tuple[Answer, str | None]:
        """What `question` makes of the chosen response, and why that is not the predicted one.

        One response gives the whole answer, since a difference between two would hold their errors.
        """
        found, why_not = self.predict(question)
        return question(self.refitted) if found is None else found, why_not

    def stated(self) -> tuple[Outcome, str | None]:
        """The answer for the noise as stated. Refits too are unreliable if their mean is loose."""
        outcome, why_not = self.answer(attrgetter("stated"))
        if outcome.refits is not None:
            margin = self.refitted.critical_value * outcome.spread / math.sqrt(self.refitted.draws)
            if margin > self.problem.metric.tolerance(outcome.error):
                outcome = outcome.unreliable_for(_UNSETTLED)
        return outcome, why_not

    def predict(self, question: Callable[[Response], Answer]) -> tuple[Answer | None, str | None]:
        """As `answer`, but without refitting: it is None where refits have to give it."""
        if self.method == "refit":
            return None, self._refusal
        if self.problem.has_random_terms:
            return None, _RANDOM_TERMS
        if self.method == "cavity" or self._affordable_draws < MIN_DRAWS:
            return question(self.predicted), None
        # The cheapest grounds come first.
        reasons = self.obstacles() or self.predicted.discrepancies or self.predicted.stated.reasons
        if not reasons:
            found = question(self.predicted)
            if not (reasons := found.reasons):
                return found, None
        return None, " ".join(reasons)

    @cached_property
    def predicted(self) -> PredictedResponse:
        return PredictedResponse(self.model, self.problem)

    @cached_property
    def refitted(self) -> RefittedResponse:
        """Refits that stand in for a prediction take enough draws to be as accurate as one."""
        arguments = self.problem, self._draws, self._seed, self.n_jobs
        if self.method == "refit":
            return RefittedResponse.of(self.model, *arguments)
        response = RefittedResponse.of(_seeded(self.model), *arguments)
        response = replace(response, draws=min(self._draws, max(self._affordable_draws, MIN_DRAWS)))
        limit = min(int(MAX_EXTRA_SECONDS / self._costs.refit), MAX_DRAWS)
        while response.draws < (wanted := _draws_needed(response, limit)):
            response = replace(response, draws=min(math.ceil(1.2 * wanted), limit))
        return response

    @cached_property
    def _costs(self) -> Costs:
        return estimate_costs(self.predicted.model, self.problem)

    @property
    def _affordable_draws(self) -> int:
        return int(MAX_SECONDS / self._costs.refit)

    def obstacles(self) -> tuple[str, ...]:
        """What rules a prediction out before it is made."""
        problem = self.problem
        if problem.train.var.any() and len(problem.folds[0][0]) > MAX_VALIDATED_ROWS:
            return (UNVALIDATED_SIZE,)
        is_random = problem.train.var.any() or problem.test.var.any()
        is_dear = self._costs.prediction > MAX_COST_RATIO * DRAWS * self._costs.refit
        return (_DEARER,) if is_random and is_dear else ()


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
    try:
        describe_predictable(model, problem)
    except UnsupportedModel as error:
        return str(error.args[0])
    return None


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
