"""A study's arguments, checked before any work: its `Problem`, and a few settings."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from perturb._messages import option
from perturb.error.problem import Problem, UnitsWarning, make_problem
from perturb.error.response import read_draws
from perturb.models.splitting import LeakageWarning, keep_groups_together
from perturb.studies.budget.costs import read_tolerance
from perturb.studies.curve import read_levels
from perturb.studies.scores import check_gives_score, choose_score

MAX_MODELS = 6  # one for each colour in the plots
MIXED_KINDS = "model mixes classifiers and regressors: study each kind alone"
PARTS = ("upgrade", "curve", "budget", "edits", "check")  # that can be skipped


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What a study does with its problem."""

    levels: list[float]
    draws: int
    tolerance: float | None
    skip: list[str]
    has_own_folds: bool  # if not, they can be shuffled anew

    @classmethod
    def checked(
        cls,
        problem: Problem,
        *,
        levels: ArrayLike,
        draws: int,
        tolerance: float | None,
        skip: str | Iterable[str] | None,
        cv: Any,
    ) -> Self:
        """From the arguments of `run_study`."""
        skipped, draws = _read_skip(skip), read_draws(draws, least=2)
        # Level 1 is always run, so it too must be within the limit.
        asked = [] if "curve" in skipped else read_levels(levels, problem)
        factors = sorted({*read_levels([0, 1], problem), *asked})
        return cls(
            levels=factors,
            draws=draws,
            tolerance=None if tolerance is None else read_tolerance(tolerance, problem.leading),
            skip=skipped,
            has_own_folds=not (cv is None or np.isscalar(cv)),
        )


def _read_skip(skip: Any) -> list[str]:
    is_one = isinstance(skip, str) or not isinstance(skip, Iterable)
    parts = [] if skip is None else [skip] if is_one else list(skip)
    if unknown := [part for part in parts if part not in PARTS]:
        raise ValueError(f"{option('skip')} takes {', '.join(PARTS)}, not {unknown[0]!r}")
    return [part for part in PARTS if part in parts]


def read_problem(
    models: Mapping[str, Any],
    X: ArrayLike,
    y: ArrayLike,
    *,
    cv: Any,
    scoring: Any,
    positive: Any,
    **options: Any,
) -> tuple[Problem, list[str]]:
    """The problem that all the `models` can take, and its warnings of leakage, for the report.

    `options` are the noise and the groups, as `make_problem` takes them.
    """
    with warnings.catch_warnings(record=True, action="always") as caught:
        warnings.simplefilter("ignore", UnitsWarning)  # the report names each such feature
        problem = make_problem(X, y, model=next(iter(models.values())), cv=cv, **options)
        has_classes = problem.metric.has_classes
        scoring, label = choose_score(scoring, positive, problem.y, has_classes=has_classes)
        for model in models.values():
            problem = make_problem(X, y, model=model, cv=cv, scoring=scoring, **options)
            if problem.metric.has_classes != has_classes:  # one did not declare its kind
                raise ValueError(MIXED_KINDS)
            check_gives_score(model, scoring, label or problem.scorer.label)
            _check_inner_folds(model, problem)
    if label is not None:
        problem = replace(problem, scorer=replace(problem.scorer, label=label))
    texts = (str(each.message) for each in caught if issubclass(each.category, LeakageWarning))
    return problem, list(dict.fromkeys(texts))


def _check_inner_folds(model: Any, problem: Problem) -> None:
    """Refuse now what a search would refuse in its first fit."""
    if problem.groups is None or not problem.has_given_groups:
        return
    for rows, _ in problem.folds:
        try:
            keep_groups_together(clone(model), problem.y[rows], problem.groups[rows])
        except ValueError as error:
            raise ValueError(
                f"the model cannot split a fold's rows for its search: {error}"
            ) from None
