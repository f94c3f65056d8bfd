"""Reading the `moments` argument of `check_moments`."""

from collections.abc import Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from perturb._checks import Array
from perturb.expectations.sampler import REPLICATES
from perturb.moments.gram import GramMoments
from perturb.moments.statistics import GramStatistic
from perturb.noise import NoisyRows
from perturb.validation.evidence import Claim
from perturb.validation.verdict import MOMENTS


def read_claims(
    moments: Any, n: int, others: NoisyRows | None
) -> tuple[Claim | None, Claim | None]:
    """The claims about the matrix and about its cross product. NaN is kept, so that it fails."""
    given = _named(moments)
    if "cross_product" in given and (others is None or not others.is_clean):
        raise ValueError("a cross_product needs clean rows: give check_moments Y and no Y_noise")
    m, columns = (n, "X") if others is None else (len(others), "Y")
    claims = {}
    for name, claim in given.items():
        values = np.asarray(claim)
        if values.dtype.kind not in "fiu":
            raise TypeError(f"moments.{name} must be an array of real numbers")
        height, rows = (m, "Y") if name == "cross_product" else (n, "X")
        if values.shape != (height, m):
            raise ValueError(
                f"moments.{name} must have shape ({height}, {m}), one value for each row of {rows} "
                f"with each row of {columns}, not {values.shape}"
            )
        claims[name] = values.astype(float)
    gram, cross = _claim(claims, "mean", "variance"), _claim(claims, "cross_product", None)
    if gram and isinstance(moments, GramMoments):
        # A distribution's variance is a difference, which tiny noise leaves to its stated error.
        has_customs = moments._entries.a.customs or moments._entries.b.customs
        if moments.method == "monte-carlo" or has_customs:
            errors = np.array([moments.mean_error, moments.variance_error])
            gram = _with_sampling(replace(gram, errors=errors), moments)
    return gram, cross


def statistic_claim(statistic: GramStatistic, shape: tuple[int, int]) -> Claim:
    """The claim about a statistic, as a matrix of one entry."""
    if statistic._shape != shape:
        raise ValueError(
            f"moments is a statistic of a matrix of shape {statistic._shape}, not {shape}: give "
            "check_moments the X and Y that gram_moments had"
        )
    std = statistic.std
    values = np.reshape([statistic.mean, std * abs(std)], (2, 1, 1))
    errors = np.reshape([statistic.mean_error, 2 * abs(std) * statistic.std_error], (2, 1, 1))
    return _with_sampling(Claim(values, ("mean", "variance"), errors), statistic)


def _with_sampling(claim: Claim, result: GramMoments | GramStatistic) -> Claim:
    if result.method != "monte-carlo":
        return claim
    counts = np.where(claim.errors.any(axis=(1, 2)), result._draws, np.inf)  # means may be exact
    return replace(claim, draws=counts[:, None], replicates=REPLICATES)


def _claim(given: dict[str, Array], mean: str, variance: str | None) -> Claim | None:
    first, second = (name if name in given else None for name in (mean, variance))
    if (name := first or second) is None:
        return None
    unclaimed = np.full_like(given[name], np.inf)
    values = np.array([given[name] if name else unclaimed for name in (first, second)])
    return Claim(values, (first, second), np.broadcast_to(0.0, values.shape))


def _named(moments: Any) -> dict[str, Any]:
    """Whatever `moments` claims, by name, in any of the forms that it may take."""
    if isinstance(moments, list | tuple) or hasattr(moments, "__array__"):
        return {"mean": moments}
    if isinstance(moments, SimpleNamespace) and not hasattr(moments, "variance"):
        moments = vars(moments)  # a misspelt variance must not go untested
    if isinstance(moments, Mapping):
        unknown = [name for name in moments if name not in MOMENTS]
        if unknown:
            raise ValueError(f"moments has {unknown[0]!r}: use mean, variance or cross_product")
        given = {name: moments.get(name) for name in MOMENTS}
    else:
        given = {name: getattr(moments, name, None) for name in MOMENTS}
        if callable(given["cross_product"]):  # the method of a `GramMoments` is no claim
            del given["cross_product"]
    if all(claim is None for claim in given.values()):
        raise TypeError(
            "moments must have a mean, a variance or a cross_product, as in "
            "{'mean': ..., 'variance': ...}"
        )
    return {name: claim for name, claim in given.items() if claim is not None}
