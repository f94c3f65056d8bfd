"""Formulas for the moments of a noisy Gram matrix, against Monte Carlo."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate, combinations_with_replacement, product
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from perturb._checks import Array, as_count
from perturb._parallel import Seed, one_blas_thread, root_seed, run_tasks, stream
from perturb.expectations.base import Expectations
from perturb.expectations.sampler import REPLICATES
from perturb.kernels.base import Kernel, expectations_of
from perturb.moments.gram import GramMoments, as_sides, gram_moments
from perturb.noise import NoiseLike, NoisyRows
from perturb.noise.pairs import RowPairs
from perturb.validation.monte_carlo import (
    FORMULA_ROUNDING,
    CrossProductTile,
    Evidence,
    Level,
    Pilot,
    Tile,
    draw_sums,
)
from perturb.validation.quadrature import polynomial_moments
from perturb.validation.verdict import MOMENTS, Finding, MomentCheck, conclude

if TYPE_CHECKING:
    pass

_TILE_ROWS = 128
_DEFAULT_VALUES = 10**8  # kernel values in a default run: a few seconds' work
_DEFAULT_DRAWS = (2_000, 20_000)
_SIZING_DRAWS = 16
_MOST_DEGREE = 20  # a little past this, the outer weights of a Gauss rule lose their digits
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
    moments : dict, object or array, optional
        The formulas to test, as keys or attributes. Give any of `mean` and `variance`, of the
        matrix's shape, and `cross_product`, which is E[K'ᵀK'] for a clean `Y`, of shape (m, m). An
        array is a mean alone. By default, the mean and variance from `gram_moments`.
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
    rows, columns = as_sides(X, noise, Y, Y_noise)
    n, m, others = len(rows), len(columns), None if Y is None else columns
    if moments is None:
        moments = gram_moments(kernel, X, noise, Y=Y, Y_noise=Y_noise)
    claims = _claims(moments, n, others)
    has_gram, has_cross = bool(claims.keys() - {"cross_product"}), "cross_product" in claims
    gram_entries = n * (n + 1) // 2 if others is None else n * m
    entries = has_gram * gram_entries + has_cross * m * (m + 1) // 2
    if draws is None:
        draws = int(np.clip(_DEFAULT_VALUES // max(entries, gram_entries), *_DEFAULT_DRAWS))
    totals = _running_totals(as_count(draws, "draws", least=2))
    sampler = _Sampler(expectations, totals, Level.for_entries(entries), root_seed(rng), n_jobs)

    findings = []
    if has_gram:
        pair = {name: claims.get(name) for name in ("mean", "variance")}
        tiles, leeway = _gram_tiles(expectations, rows, others), _leeway(moments, sampler.level)
        findings.append(sampler.judge(tiles, pair, (n, m), others is None, leeway))
    if has_cross and others is not None:
        # A cross product is the mean of a matrix of its own, whose variance nobody claims.
        pair = {"cross_product": claims["cross_product"], "its variance": None}
        tiles = _cross_product_tiles(expectations, rows, others.X)
        findings.append(sampler.judge(tiles, pair, (m, m), True, None))
    result = conclude(findings, sampler.level, totals, entries)
    if result.passed and not result.conclusive:
        warnings.warn(
            f"check_moments is inconclusive: of {entries} entries, {result._untested()} are "
            f"untestable with {draws} draws. Use more draws, or noise that moves the entries, but "
            "not by orders of magnitude",
            stacklevel=2,
        )
    return result


_PlacedTile = tuple[Tile, Array, Array]  # a tile, and each entry's row and column in the matrix


def _blocks(n: int) -> list[Array]:
    return np.array_split(np.arange(n), -(-n // _TILE_ROWS))


def _gram_tiles(
    expectations: Expectations, rows: NoisyRows, others: NoisyRows | None
) -> Iterator[_PlacedTile]:
    pairs: Iterable[tuple[Array, ...]] = combinations_with_replacement(_blocks(len(rows)), 2)
    first_column = 0
    if others is not None:
        # k(X', Y') is a corner of the Gram matrix of X's rows followed by Y's.
        first_column = len(rows)
        pairs = product(_blocks(len(rows)), [first_column + b for b in _blocks(len(others))])
        rows = rows.followed_by(others)
    for top, side in pairs:
        index = np.union1d(top, side)
        tile = Tile(
            expectations.value,
            rows[index],
            len(top),
            len(index) - len(side),
            _has_fixed_diagonal(expectations, rows[index]),
            is_stationary=expectations.is_stationary,
        )
        yield tile, index[tile.places[0]], index[tile.places[1]] - first_column


def _has_fixed_diagonal(expectations: Expectations, rows: NoisyRows) -> bool:
    if not rows.customs:
        return expectations.has_fixed_diagonal(rows.marginal())
    like_it = NoisyRows(rows.X, rows.sample(stream(0, 0), _SIZING_DRAWS).var(axis=0))
    return (
        expectations.is_stationary if like_it.is_clean else expectations.has_fixed_diagonal(like_it)
    )


def _cross_product_tiles(
    expectations: Expectations, rows: NoisyRows, Y: Array
) -> Iterator[_PlacedTile]:
    for top, side in combinations_with_replacement(_blocks(len(Y)), 2):
        index = np.union1d(top, side)
        offset = len(index) - len(side)
        tile = CrossProductTile(expectations.value, rows, len(top), offset, False, Y[index])
        yield tile, index[tile.places[0]], index[tile.places[1]]


@dataclass(frozen=True, eq=False)
class _Sampler:
    """The draws of one check, and the level at which they are judged."""

    expectations: Expectations
    totals: Array
    level: Level
    seed: int
    n_jobs: int | None

    def judge(
        self,
        tiles: Iterable[_PlacedTile],
        claims: dict[str, Array | None],
        shape: tuple[int, int],
        symmetric: bool,
        leeway: Array | None,
    ) -> dict[str, Finding]:
        """Test `claims`: a matrix's mean and then its variance, of which one may be None."""
        level, seed = self.level, self.seed
        asked = np.array([claim is not None for claim in claims.values()])
        # An infinite variance puts no bound on the mean, which is right where none is claimed.
        claimed = np.array([np.full(shape, np.inf) if c is None else c for c in claims.values()])
        z = np.zeros((2, *shape))
        tested, moved = np.zeros((2, *shape), dtype=bool), np.zeros(shape, dtype=bool)
        squared_errors, sampled = np.zeros((len(self.totals), 2)), np.zeros(2)
        for number, (tile, i, j) in enumerate(tiles):
            with one_blas_thread():
                pilot = tile.pilot(stream(seed, number))
            tasks = [
                (tile, pilot.centre, int(count), seed, (number, part))
                for part, count in enumerate(np.diff(self.totals, prepend=0))
            ]
            running = list(accumulate(run_tasks(draw_sums, tasks, n_jobs=self.n_jobs)))
            places = [(i, j), (j, i)] if symmetric else [(i, j)]
            # Claims may be NaN or absurd. They get an infinite z, not a warning.
            with np.errstate(over="ignore", invalid="ignore"):
                evidence = Evidence.weigh(pilot, running[-1], level, asked)
                if leeway is not None:
                    nearest = evidence.nearest(claimed[:, i, j], leeway[:, i, j])
                    for a, b in places:
                        claimed[:, a, b] = nearest
                with one_blas_thread():
                    search = stream(seed, number, 0, 0)
                    evidence.allow_for_hidden_draws(tile, claimed[:, i, j], search)
                    wanted = evidence.asked & ~(evidence.is_sharp | pilot.constant)
                    truth, tolerance = _by_quadrature(tile, self.expectations, pilot, wanted)
                for a, b in places:
                    misses = level.threshold * np.abs(claimed[:, a, b] - truth) / tolerance
                    z[:, a, b] = np.fmax(evidence.z_scores(claimed[:, a, b]), misses)
                for step, sums in enumerate(running):
                    errors = evidence.gaps(claimed[:, i, j], sums) / evidence.spread
                    squared_errors[step] += np.sum(errors**2, axis=1, where=evidence.testable)
            sampled += evidence.testable.sum(axis=1)
            tested[:, i, j], moved[i, j] = evidence.testable | ~np.isnan(tolerance), ~pilot.constant

        errors = np.sqrt(squared_errors / np.where(sampled > 0, sampled, np.nan))
        untestable = moved & ~tested
        hidden = untestable | untestable.mT if symmetric else untestable
        shown = np.where(hidden & (z <= level.threshold), np.nan, z)
        diagonal = np.eye(*shape, dtype=bool) & symmetric
        kinds = [kind for kind in (moved & diagonal, moved & ~diagonal) if kind.any()]
        return {
            name: Finding(
                z=shown[k],
                worst=(float(z[k].max()), *divmod(int(z[k].argmax()), shape[1])),
                untestable=untestable[k],
                conclusive=all(tested[k, kind].mean() > 0.5 for kind in kinds),
                errors=errors[:, k],
            )
            for k, name in enumerate(claims)
            if asked[k]
        }


def _running_totals(draws: int) -> Array:
    """Draws made after each task: doubling for the plot, then in eighths to share among jobs."""
    halvings = draws // 2 ** np.arange(4, 11)
    totals = np.union1d(halvings, draws * np.arange(1, 9) // 8)
    return totals[totals >= min(draws, 10)]


def _claims(moments: Any, n: int, others: NoisyRows | None) -> dict[str, Array]:
    """The claimed matrices, by name. NaN is kept, so that it fails."""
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
    return claims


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


def _leeway(moments: Any, level: Level) -> Array | None:
    """How far moments that were sampled or are under custom noise may be off, shape (2, n, m)."""
    if not isinstance(moments, GramMoments):
        return None
    if moments.method == "monte-carlo":
        deviate = -stdtrit(REPLICATES - 1, level.chance / 2)
    elif moments._rows.customs or moments._others.customs:
        deviate = 1.0  # under tiny noise, a distribution's variance is lost in rounding
    else:
        return None
    return deviate * np.array([moments.mean_error, moments.variance_error])


def _by_quadrature(
    tile: Tile, expectations: Expectations, pilot: Pilot, wanted: Array
) -> tuple[Array, Array]:
    """The `wanted` moments of a polynomial kernel and their tolerances, (2, entries); else NaN."""
    truth, tolerance = np.full((2, *wanted.shape), np.nan)
    degree = expectations.polynomial_degree
    if degree is None or degree > _MOST_DEGREE or isinstance(tile, CrossProductTile):
        return truth, tolerance
    # The rule is for Gaussian rows that are independent, or are one and the same.
    (i, j), is_gaussian = tile.places, ~tile.rows.has_custom_noise()
    wanted = wanted & is_gaussian[i] & is_gaussian[j]
    if tile.rows.has_batches:
        wanted &= (i == j) | ~RowPairs(tile.rows[i], tile.rows[j]).covariance.any(axis=1)
    entries = np.flatnonzero(wanted.any(axis=0))
    i, j = (place[entries] for place in tile.places)
    mean, variance, deviation = polynomial_moments(
        tile.value, degree, tile.rows.marginal(), i, j, radial=expectations.is_radial
    )
    allowed = _QUADRATURE_TOLERANCE * np.array([deviation, variance])
    allowed[0] += FORMULA_ROUNDING * np.abs(mean)
    # Noise that is all but lost in the rounding of the values leaves nothing to test.
    clear = np.isfinite(variance) & (
        pilot.rounding[entries] < _QUADRATURE_TOLERANCE / 4 * deviation
    )
    truth[:, entries] = mean, variance
    tolerance[:, entries] = np.where(wanted[:, entries] & clear, allowed, np.nan)
    return truth, tolerance
