"""Formulas for the moments of a noisy Gram matrix, against Monte Carlo."""

import warnings
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import accumulate, combinations_with_replacement, product
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from perturb._checks import Array, as_count
from perturb._parallel import Seed, one_blas_thread, root_seed, run_tasks, stream
from perturb.expectations.base import Expectations
from perturb.expectations.sampler import REPLICATES
from perturb.kernels.base import Kernel, expectations_of
from perturb.moments.gram import GramMoments, as_sides, gram_moments
from perturb.moments.statistics import GramStatistic
from perturb.noise import NoiseLike, NoisyRows
from perturb.validation.evidence import FORMULA_ROUNDING, Claim, Evidence, threshold_for
from perturb.validation.monte_carlo import CrossProductTile, GramTile, Pilot, StatisticTile, Tile
from perturb.validation.quadrature import polynomial_moments
from perturb.validation.verdict import MOMENTS, Finding, MomentCheck, conclude

_TILE_ROWS = 128
_DEFAULT_VALUES = 10**8  # kernel values in a default run: a few seconds' work
_DEFAULT_DRAWS = (2_000, 20_000)
MAX_DEGREE = 20  # a little past this, the outer weights of a Gauss rule are lost in rounding
_QUADRATURE_TOLERANCE = 0.01  # of an entry's typical deviation, or of its variance


def check_moments(
    kernel: Kernel,
    X: ArrayLike,
    noise: NoiseLike,
    *,
    Y: ArrayLike | None = None,
    Y_noise: NoiseLike = None,
    draws: int | None = None,
    rng: Seed = None,
    moments: Any = None,
    n_jobs: int | None = None,
) -> MomentCheck:
    """Test formulas for the moments of a noisy Gram matrix against sampled matrices.

    Right formulas fail less than once in 1,000 runs. Moments that rest on draws too rare to be
    seen are counted as untestable. For a polynomial kernel up to degree 20, quadrature over the
    kernel's values tests those, and any that the draws test only loosely.

    Parameters
    ----------
    kernel : kernel
        One of perturb's, one of scikit-learn's Gaussian-process kernels, or a function ``k(X, Y)``.
    X : array of shape (n, d)
        The true rows.
    noise : noise, or a standard deviation
        Of any kind that `gram_moments` takes.
    Y : array of shape (m, d), optional
        Other rows, as in `gram_moments`. The matrix is then k(X', Y), of shape (n, m).
    Y_noise : noise or a standard deviation, optional
        Noise on `Y`, as in `gram_moments`. By default `Y` is clean.
    draws : int, optional
        By default 20,000 up to 5,000 entries (99 rows), falling to 2,000 from 50,000 (316 rows).
    rng : int or numpy.random.Generator, optional
        Seeds the draws.
    moments : dict, object, array or GramStatistic, optional
        The formulas to test, as keys or attributes. Give any of `mean` and `variance`, of the
        matrix's shape, and `cross_product`, which is E[K'ᵀK'] for a clean `Y`, of shape (m, m). An
        array is a mean alone. A statistic, such as ``gram_moments(...).mmd(y)``, has its own mean
        and variance tested. By default, the mean and variance from `gram_moments`.
    n_jobs : int, optional
        Jobs that share the draws. The result does not depend on it.

    Returns
    -------
    MomentCheck

    Warns
    -----
    UserWarning
        If the check passes without being conclusive.
    """
    expectations = expectations_of(kernel)
    a, b = as_sides(X, noise, Y, Y_noise)
    if moments is None:
        moments = gram_moments(kernel, X, noise, Y=Y, Y_noise=Y_noise)
    claims = _read_claims(moments, a, b)
    symmetric = [a is b or "cross_product" in claim.names for claim in claims]
    entries = sum(map(_count, (claim.values.shape[1:] for claim in claims), symmetric))
    if draws is None:
        work = max(entries, _count((len(a), len(b)), a is b))
        draws = int(np.clip(_DEFAULT_VALUES // work, *_DEFAULT_DRAWS))
    totals = _running_totals(as_count(draws, "draws", least=2))
    threshold, seed, findings = threshold_for(entries), root_seed(rng), []
    for claim, is_symmetric in zip(claims, symmetric, strict=True):
        tiles = _tiles(expectations, a, b, claim, moments)
        found = _judge(expectations, claim, tiles, is_symmetric, totals, threshold, seed, n_jobs)
        findings.append(found)
    result = conclude(findings, threshold, totals, entries)
    if result.passed and not result.conclusive:
        warnings.warn(
            f"check_moments is inconclusive: of {entries} entries, {result._untested()} are "
            f"untestable with {draws} draws. Use more draws, or noise that moves the entries, but "
            "not by orders of magnitude",
            stacklevel=2,
        )
    return result


def _read_claims(moments: Any, a: NoisyRows, b: NoisyRows) -> list[Claim]:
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


def _count(shape: tuple[int, ...], is_symmetric: bool) -> int:
    """The distinct entries of a matrix."""
    return shape[0] * (shape[0] + 1) // 2 if is_symmetric else shape[0] * shape[1]


def _tiles(
    kernel: Expectations, a: NoisyRows, b: NoisyRows, claim: Claim, moments: Any
) -> Iterator[tuple[Tile, Array, Array]]:
    """The tiles that draw the matrix of a claim, each with its entries' places in that matrix."""
    if isinstance(moments, GramStatistic):
        i = np.zeros(1, dtype=int)
        yield StatisticTile(kernel.value, [a] if b is a else [a, b], i, i, moments._evaluate), i, i
        return
    gram_tile = partial(GramTile, kernel.value, is_stationary=kernel.is_stationary)
    tops, sides = (np.array_split(range(n), -(-n // _TILE_ROWS)) for n in claim.values.shape[1:])
    if b is not a and "cross_product" not in claim.names:
        for top, side in product(tops, sides):
            i, j = np.divmod(np.arange(len(top) * len(side)), len(side))
            yield gram_tile([a[top], b[side]], i, j), top[i], side[j]
        return
    for top, side in combinations_with_replacement(tops, 2):
        index = np.union1d(top, side)
        offset = len(index) - len(side)
        i, j = np.triu_indices(len(top), -offset, len(side))
        if b is a:
            yield gram_tile([a[index]], i, offset + j), top[i], side[j]
        else:
            yield CrossProductTile(kernel.value, [a], i, offset + j, b.X[index]), top[i], side[j]


def _judge(
    kernel: Expectations,
    claim: Claim,
    tiles: Iterator[tuple[Tile, Array, Array]],
    is_symmetric: bool,
    totals: Array,
    threshold: float,
    seed: int,
    n_jobs: int | None,
) -> dict[str, Finding]:
    """What the draws say of each moment that is claimed."""
    shape: tuple[int, int] = claim.values.shape[1:]
    z = np.zeros((2, *shape))
    tested, moved = np.zeros((2, *shape), dtype=bool), np.zeros(shape, dtype=bool)
    # Sums over the entries that draws can test: after each running total, and the claim's own.
    squares, counts = np.zeros((len(totals) + 1, 2)), np.zeros(2)
    for number, (tile, i, j) in enumerate(tiles):
        with one_blas_thread():
            pilot = tile.pilot(stream(seed, number))
        sizes = enumerate(np.diff(totals, prepend=0).tolist())
        tasks = [(pilot.centre, count, seed, (number, part)) for part, count in sizes]
        running = list(accumulate(run_tasks(tile.power_sums, tasks, n_jobs=n_jobs)))
        # Claims may be NaN or absurd. They get an infinite z, not a warning.
        with np.errstate(over="ignore", invalid="ignore"), one_blas_thread():
            evidence, part = Evidence.weigh(pilot, running[-1], threshold), claim.at(i, j)
            is_counted = evidence.testable & (evidence.std > 0)
            errors = np.array([*(evidence.differences(part, s) for s in running), part.errors])
            errors /= np.where(is_counted, evidence.std, 1)
            squares += np.square(errors).sum(axis=2, where=is_counted)
            counts += is_counted.sum(axis=1)

            evidence.allow_for_rare_values(tile, part, stream(seed, number, 0, 0))
            wanted = claim.is_made[:, None] & ~(evidence.is_sharp | pilot.constant)
            truth, tolerance = _by_quadrature(tile, kernel, pilot, wanted)
            for a, b in [(i, j), (j, i)] if is_symmetric else [(i, j)]:
                part = claim.at(a, b)
                misses = evidence.z_of(part, part.values - truth, tolerance)
                z[:, a, b] = np.fmax(evidence.z_scores(part), misses)
        tested[:, i, j], moved[i, j] = evidence.testable | ~np.isnan(tolerance), ~pilot.constant

    rms = np.sqrt(squares / np.where(counts > 0, counts, np.nan))
    untestable = moved & ~tested
    hidden = untestable | untestable.mT if is_symmetric else untestable
    shown = np.where(hidden & (z <= threshold), np.nan, z)
    diagonal = np.eye(*shape, dtype=bool) & is_symmetric
    kinds = [kind for kind in (moved & diagonal, moved & ~diagonal) if kind.any()]
    return {
        name: Finding(
            z=shown[k],
            worst=(float(z[k].max()), *divmod(int(z[k].argmax()), shape[1])),
            untestable=untestable[k],
            conclusive=all(tested[k, kind].mean() > 0.5 for kind in kinds),
            errors=rms[:-1, k],
            own_error=rms[-1, k],
        )
        for k, name in enumerate(claim.names)
        if name
    }


def _running_totals(draws: int) -> Array:
    """Draws made after each task: doubling for the plot, then in eighths to share among jobs."""
    halvings = draws // 2 ** np.arange(4, 11)
    totals = np.union1d(halvings, draws * np.arange(1, 9) // 8)
    return totals[totals >= min(draws, 10)]


def _by_quadrature(
    tile: Tile, kernel: Expectations, pilot: Pilot, wanted: Array
) -> tuple[Array, Array]:
    """The `wanted` moments of a polynomial kernel and their tolerances, (2, entries); else NaN."""
    truth, tolerance = np.full((2, *wanted.shape), np.nan)
    degree = kernel.polynomial_degree
    if degree is None or degree > MAX_DEGREE:
        return truth, tolerance
    if not (isinstance(tile, GramTile) and tile.is_gaussian):
        return truth, tolerance
    if tile.sides[0].has_batches:  # the rule is for rows that are independent, or are the same
        wanted = wanted & (tile.is_own | ~tile.pairs().covariance.any(axis=1))
    entries = np.flatnonzero(wanted.any(axis=0))
    sides, i, j = [side.marginal() for side in tile.sides], tile.i[entries], tile.j[entries]
    mean, variance, deviation = polynomial_moments(
        kernel.value, degree, sides, i, j, radial=kernel.is_radial
    )
    allowed = _QUADRATURE_TOLERANCE * np.array([deviation, variance])
    # Noise that is all but lost in the rounding of the values leaves nothing to test.
    clear = np.isfinite(variance) & (4 * pilot.rounding[entries] < allowed[0])
    allowed[0] += FORMULA_ROUNDING * np.abs(mean)
    truth[:, entries] = mean, variance
    tolerance[:, entries] = np.where(wanted[:, entries] & clear, allowed, np.nan)
    return truth, tolerance
