"""Values for a derivation's symbols, and the true moments at the points that they describe."""

import warnings
from collections.abc import Collection, Mapping
from itertools import combinations
from math import nan, prod
from typing import Any

import numpy as np

from perturb._checks import Array, as_number
from perturb.expectations.memory import within_floats
from perturb.expectations.moments import Moments
from perturb.kernels.base import expectations_of
from perturb.noise import GaussianNoise, NoisyRows, gaussian_rows
from perturb.noise.rows import split_covariance
from perturb.symbolic import symbols as s
from perturb.symbolic.derive.definition import QUANTITIES, Definition, Quantity
from perturb.symbolic.features import degree

_SQUARES = ("r2", "r2_xz", "r2_yz", "dot_xx", "dot_yy", "dot_zz")
_FLAT = 1e-6  # slack in the eigenvalues of the points' cosines, for values that were rounded
_MOMENT_TOLERANCE, _EXPANSION_TOLERANCE = 1e-3, 1e-2
_COVARIANCE_ERROR = 1e-5  # where none is stated, over the product of the standard deviations
MAX_FEATURES, MAX_COVARIANCE_FEATURES = 1_000_000, 1000


def in_columns(given: Mapping[str, Array], widths: Collection[str]) -> dict[str, Array]:
    """Values with the two last axes that `arithmetic` takes, and `d` if any differs by feature."""
    vectors = {*widths, *(symbol.name for symbol in s.BY_FEATURE)} & given.keys()
    matrices = {name for name in given if name.startswith("Sigma_")}
    d = max((given[name].shape[-1] for name in vectors | matrices if given[name].ndim), default=1)
    columns = {"d": np.array([[d]], dtype=float)}
    for name, array in given.items():
        ending = (d, d) if name in matrices else (d,) if name in vectors else ()
        is_shared = name in vectors - set("xyz") and array.shape[-1:] in ((), (1,))
        if ending and array.shape[-len(ending) :] != ending and not is_shared:
            raise ValueError(
                f"{name} has shape {array.shape}: with {d} features, it must end in {ending}"
            )
        array = np.atleast_1d(array) if is_shared else array
        columns[name] = array.reshape(array.shape + (1,) * (2 - len(ending)))
    return columns


def require_possible(values: Mapping[str, Any]) -> None:
    """Refuse values that no points or noise could have."""
    for name, value in values.items():
        if name in ("sigma", *_SQUARES):
            as_number(value, name, least=0)
        elif name in map(str, s.STD.values()) and np.min(value) < 0:
            raise ValueError(f"{name} holds standard deviations, which cannot be negative")
        elif name.startswith("Sigma_"):
            try:
                gaussian_rows(np.zeros((1, len(value))), GaussianNoise(cov=value))
            except ValueError as error:
                raise ValueError(f"{name} is not a covariance matrix: {error}") from None
    d = values.get("d", 3.0)
    if d < 1 or d % 1:
        raise ValueError(f"d counts features, so it must be a whole number from 1 up, not {d:g}")
    products = _gram(values, radial=False)
    for (a, b), distance in zip(combinations(range(3), 2), s.DISTANCES.values(), strict=True):
        lengths, given = products[a, a] + products[b, b], values.get(distance.name, nan)
        if abs(lengths - 2 * products[a, b] - given) > _FLAT * lengths:
            raise ValueError(
                f"{distance} is {given:g}, but the inner products make it "
                f"{lengths - 2 * products[a, b]:g}: compute them from the same points"
            )
    for gram in (products, _gram(values, radial=True)):
        for points in (*combinations(range(3), 2), range(3)):
            if not np.isnan(part := gram[np.ix_(points, points)]).any():
                _coordinates(part, int(d))


def _gram(values: Mapping[str, Any], *, radial: bool) -> Array:
    """The inner products of x, y and z, NaN where not given. Distances put x at the origin."""
    if radial:
        xy, xz, yz = (values.get(name, nan) for name in _SQUARES[:3])
        between = xy / 2 + xz / 2 - yz / 2
        return np.array([[0, 0, 0], [0, xy, between], [0, between, xz]])
    names = [[s.INNER_PRODUCTS[min(a, b), max(a, b)].name for b in "xyz"] for a in "xyz"]
    return np.array([[values.get(name, nan) for name in row] for row in names])


def _coordinates(gram: Array, d: int) -> Array:
    """Points with these inner products, in at most d coordinates."""
    lengths, cosines = split_covariance(gram)
    eigenvalues, axes = np.linalg.eigh(cosines)
    if eigenvalues[0] < -_FLAT or gram[lengths == 0].any():
        raise ValueError(
            "no points have these distances or inner products, which break the triangle or "
            "Cauchy–Schwarz inequality: compute them from real points"
        )
    if (rank := int((eigenvalues > _FLAT).sum())) > d:
        raise ValueError(f"points with these distances or inner products need d of {rank} or more")
    return (lengths[:, None] * axes * np.sqrt(eigenvalues.clip(0)))[:, -d:]


# The true moments, as `gram_moments` finds them


def symbols_of(definition: Definition, name: str) -> set[str]:
    """The symbols on which the true value of one of `QUANTITIES` can depend."""
    quantity = QUANTITIES[name]
    points = set("".join(quantity.entries))
    stds = {std.name for std in definition.noise_of(quantity).stds if std != 0}
    if not definition.has_series:
        return points | stds
    pairs = s.DISTANCES if definition.statistic == s.r2 else s.INNER_PRODUCTS
    names = {symbol.name for pair, symbol in pairs.items() if points.issuperset(pair)} | stds
    # Against clean points an inner product is Gaussian, and the length of x plays no part.
    return (
        names - {"dot_xx"} if quantity.noisy == "x" and pairs is s.INNER_PRODUCTS else names | {"d"}
    )


def _rows(quantity: Quantity, values: Mapping[str, Any], radial: bool) -> dict[str, NoisyRows]:
    """The quantity's points, by name, each with its noise."""
    names = sorted(set("".join(quantity.entries)))
    if "x" in values:
        points = np.array([values[name] for name in names], dtype=float)
    else:
        d, gram = int(values.get("d", 3)), _gram(values, radial=radial)[: len(names), : len(names)]
        if np.isnan(gram[0, 0]):  # against clean points, x may have any length that fits
            gram[0, 0] = gram[0, 1:] @ np.linalg.pinv(gram[1:, 1:]) @ gram[1:, 0]
        points = _coordinates(gram, d)
        points = np.pad(points, ((0, 0), (0, d - points.shape[1])))
    stds = {name: values.get(f"sigma_{name}", values.get("sigma")) for name in quantity.noisy}
    return {
        name: NoisyRows(point[None], np.full((1, len(point)), stds.get(name, 0), float) ** 2)
        for name, point in zip(names, points, strict=True)
    }


def true_moment(
    definition: Definition, name: str, values: Mapping[str, Any]
) -> tuple[float, float]:
    """One of `QUANTITIES`, or the "drift" of a mean, with its likely error."""
    expectations = expectations_of(definition.kernel_at(values))
    quantity = QUANTITIES["mean" if name == "drift" else name]
    rows = _rows(quantity, values, definition.statistic == s.r2)

    def moments(entry: str) -> Moments:
        a, b = (rows[point] for point in entry)
        return expectations.diagonal(a) if a is b else expectations.pairs(a, b)

    def compute() -> tuple[float, float]:
        if quantity.is_joint:
            others = (rows["y"], rows["z"]) if "z" in rows else (None, rows["y"])
            covariance, error = expectations.covariance(rows["x"], *others)
            spreads = (moments(entry).variance.item() ** 0.5 for entry in quantity.entries)
            return covariance, max(3 * error, _COVARIANCE_ERROR * prod(spreads))
        found, kind = moments(quantity.entries[0]), "mean" if quantity.is_mean else "variance"
        return found["drift" if name == "drift" else kind].item(), found[f"{kind}_error"].sum()

    return within_floats(compute, f"the {name}")


def checked_series(
    definition: Definition, result: str, values: Mapping[str, Any], series: float
) -> float:
    """The series of `result` if it holds at `values`. If not, warn and give the true moment.

    An expansion that was asked for by name is never replaced.
    """
    moment = result.removesuffix("_expansion")
    name, is_expansion = moment.replace("drift", "mean"), result != moment
    quantity, highest = QUANTITIES[name], degree(definition.expr, [definition.statistic])
    # A polynomial's moments stop at sigma to twice its degree, for each entry in them.
    if definition.is_fixed(quantity) or highest * len(quantity.entries) <= 2:
        return series
    missing = sorted(symbols_of(definition, name) - set(values))
    limit = MAX_COVARIANCE_FEATURES if quantity.is_joint else MAX_FEATURES
    if missing or values.get("d", 0) > limit:
        obstacle = f"without {', '.join(missing)}" if missing else f"for d over {limit:,}"
        warnings.warn(f"the series for {moment} cannot be checked {obstacle}", stacklevel=3)
        return series
    truth, error = true_moment(definition, moment, values)
    tolerance = _EXPANSION_TOLERANCE if is_expansion else _MOMENT_TOLERANCE
    if abs(series - truth) <= tolerance * abs(truth) + error:
        return series
    returned = "The series is returned" if is_expansion else "The true value is returned"
    warnings.warn(
        f"the small-noise series for {moment} does not hold here: it gives {series:.4g}, and the "
        f"true value is {truth:.4g}. {returned}",
        stacklevel=3,
    )
    return series if is_expansion else truth
