"""Reading the `moments` argument of `check_moments`."""

from collections.abc import Mapping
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


def read_claims(moments: Any, a: NoisyRows, b: NoisyRows) -> list[Claim]:
    """The claims about a statistic, or a matrix and its cross product. NaN is kept, to fail."""
    if isinstance(moments, GramStatistic):
        if moments._shape != (shape := (len(a), len(b))):
            raise ValueError(
                f"moments is a statistic of a matrix of shape {moments._shape}, not {shape}: give "
                "check_moments the X and Y that gram_moments had"
            )
        std = abs(moments.std)
        found = [moments.mean, moments.std * std], [moments.mean_error, 2 * std * moments.std_error]
        return [_with_errors(moments, *np.reshape(found, (2, 2, 1, 1)))]
    given = {name: _as_matrix(name, claim, a, b) for name, claim in _named(moments).items()}
    # A distribution's variance is a difference, which tiny noise leaves to its stated error.
    if isinstance(moments, GramMoments) and (
        moments.method == "monte-carlo" or a.customs + b.customs
    ):
        errors = np.array([moments.mean_error, moments.variance_error])
        return [_with_errors(moments, np.array(list(given.values())), errors)]
    claims = []
    for pair in ("mean", "variance"), ("cross_product", None):
        first, second = names = [name if name in given else None for name in pair]
        if made := first or second:
            unclaimed = np.full_like(given[made], np.inf)
            values = np.array([given[name] if name else unclaimed for name in names])
            claims.append(Claim(values, (first, second), np.broadcast_to(0.0, values.shape)))
    return claims


def _with_errors(result: GramMoments | GramStatistic, values: Array, errors: Array) -> Claim:
    counts = np.where(errors.any(axis=(1, 2)), result._draws, np.inf)  # the means may be exact
    draws = counts[:, None] if result.method == "monte-carlo" else None
    return Claim(values, ("mean", "variance"), errors, draws, REPLICATES)


def _as_matrix(name: str, claim: Any, a: NoisyRows, b: NoisyRows) -> Array:
    if name == "cross_product" and (b is a or not b.is_clean):
        raise ValueError("a cross_product needs clean rows: give check_moments Y and no Y_noise")
    values, columns = np.asarray(claim), "X" if b is a else "Y"
    if values.dtype.kind not in "fiu":
        raise TypeError(f"moments.{name} must be an array of real numbers")
    height, rows = (len(b), "Y") if name == "cross_product" else (len(a), "X")
    if values.shape != (height, len(b)):
        raise ValueError(
            f"moments.{name} must have shape ({height}, {len(b)}), one value for each row of "
            f"{rows} with each row of {columns}, not {values.shape}"
        )
    return values.astype(float)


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
