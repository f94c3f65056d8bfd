"""Quadrature of any profile against the distribution of a noisy statistic.

The density has no closed form, but the mean of a cosine or an exponential of the statistic has.
So the profile is fitted by cosines on a window that holds all but e⁻³⁰ of each tail, and the fit is
averaged exactly. Where the window reaches the least value of a sum of squares, both density and
profile may be singular, and exponentials of geometric rates join the fit. The nodes are multiplied
until two rules agree. They may not stop while a peak of the profile could fall between nodes, and
the last few rules crowd their nodes round any that does. The error estimate is the rules'
difference, plus the mean size of the fit's residual, which both rules may share.
"""

from functools import cache
from typing import Protocol

import numpy as np
from scipy.fft import dct

from perturb._checks import Array
from perturb.expectations.quadratic_forms import QuadraticForms

_TAIL = 30.0
# Odd and even by turns, so that no two rules in a row share a node or a difference between nodes.
_SIZES = (32, 45, 80, 135, 256, 495, 1024, 2025, 4096)
_EDGE_SIZES = _SIZES[:6]
# By how far the mass stays from the least value, as a share of the window, the fit is: unweighted;
# weighted by x², as the density is thin there; or of cosines alone.
_CLEARANCES, _TAPERS = (1e-7, 0.03), (0, 2, None)
_TOLERANCE = 1e-7  # at first. It is eased as rules grow, which bounds the cost of a rough profile
_GRADED_CELLS = 8  # on each side of a peak
_SAFETY_FACTOR = 4  # two rules can be closer to each other than to the truth
ROUNDING = 32 * np.finfo(float).eps


class Profile(Protocol):
    """A kernel as a function f of one statistic q, real and free of poles. `str` gives its text."""

    @property
    def statistic(self) -> object:
        """What messages call q."""

    @property
    def is_radial(self) -> bool:
        """Whether q is the squared distance. If not, it is the inner product."""

    @property
    def has_kinks(self) -> bool:
        """Whether f or its slope may jump."""

    @property
    def peaks(self) -> tuple[Array, Array]:
        """The places and widths of its peaks, troughs and steps."""

    def __call__(self, points: Array) -> Array:
        """f at these values of q."""

    def slopes(self, points: Array) -> Array:
        """Derivatives 1 to `ORDER`, shape (ORDER, n). They are NaN where they cannot be had."""

    def growth(self, direction: int) -> float:
        """The a in |f| ~ exp(a |q|) far out on one side: 0 if slower, and infinite if faster."""


@np.errstate(over="ignore", invalid="ignore")
def integrate(profile: Profile, form: QuadraticForms, power: int) -> Array:
    """The mean (power 1) or variance, its error and its rounding, shape (3, entries)."""
    outcome = np.zeros((3, len(form.clean)))
    noisy = np.flatnonzero(form.series(2)[2] > 0)
    if power == 1:
        outcome[0] = profile(form.mean)
    form = form[noisy]
    low, high = _reach(form, -1), _reach(form, 1)
    least, clearance = low, np.ones(len(noisy))
    if form.is_square:
        least = -np.minimum(form.noisy_squares().sum(axis=0), form.clean)
        clearance = (low - least) / (high - least)
    kinds = np.digitize(clearance, _CLEARANCES)
    for kind, taper in enumerate(_TAPERS):
        part, start = kinds == kind, low if taper is None else least
        window = np.array([start, high - start])[:, part, None]
        outcome[:, noisy[part]] += _refine(profile, form[part], window, taper, power)
    return outcome


def _reach(form: QuadraticForms, side: int) -> Array:
    """Chernoff's bound on how far the statistic moves to one side, at the best of a few slopes."""
    spread = np.sqrt(form.series(2)[2] / _TAIL)
    steepest = 2.1 * (side * form.eigenvalues).max(axis=0).clip(0)
    slopes = [1 / (share * spread + steepest) for share in (1, 0.5, 0.2, 0.02, 1e-3, 1e-5)]
    return side * np.min([(form.log_generating(side * t) + _TAIL) / t for t in slopes], axis=0)


@cache
def _edge_fit(size: int, taper: int) -> tuple[Array, Array, Array, Array]:
    """Nodes, rates, and the fit's pseudo-inverse as two factors, for the sake of its digits."""
    even = np.linspace(0, 1, 2 * size)[4:]
    nodes = np.concatenate([np.geomspace(1e-13, even[0], 140, endpoint=False), even])
    rates = np.geomspace(0.5, 1e11, 56 + 3 * _SIZES.index(size))
    basis = np.cos(np.pi * np.outer(nodes, range(size))), np.exp(-np.outer(nodes, rates))
    u, singular, vt = np.linalg.svd(nodes[:, None] ** taper * np.hstack(basis), full_matrices=False)
    kept = singular > 1e-11 * singular[0]
    return nodes, rates, vt[kept].T / singular[kept], u[:, kept].T


def _refine(
    profile: Profile, form: QuadraticForms, window: Array, taper: int | None, power: int
) -> Array:
    """Grow each entry's rule until it settles. `window` is its start, from q, and its length."""
    count, sizes = len(form.clean), _SIZES if taper is None else _EDGE_SIZES
    outcome = np.zeros((3, count))
    active, cosines, bound = np.arange(count), np.empty((count, 0)), np.ones(count)
    previous, last_change = np.full((2, 2, count), np.inf)
    for size in sizes:
        if not active.size:
            break
        # The modulus of the last cosine's mean bounds all later ones.
        (start, length), known, alive = window, cosines.shape[1], bound > 1e-14
        frequencies = np.pi * np.arange(known, size) / length[alive]
        moduli, means = form[alive].characteristic(frequencies, start[alive])
        cosines = np.pad(cosines, ((0, 0), (0, size - known)))
        cosines[alive, known:], bound[alive] = means, moduli[:, -1]
        if taper is None:
            places, weights = (np.arange(size) + 0.5) / size, dct(cosines, type=3) / size
        else:
            places, rates, inverse, span = _edge_fit(size, taper)
            shares = np.hstack([cosines, form.laplace(rates / length)]) @ inverse @ span
            weights = shares * places**taper
        nodes = form.clean[:, None] + start + length * places
        hidden, centre = _hidden_peaks(profile, nodes), profile(form.mean)
        if size in sizes[-3:] and hidden.any():
            nodes, weights = _graded(profile, hidden, nodes, weights)
        changes, is_hidden = profile(nodes) - centre[:, None], hidden.any(axis=1)
        value, rounding, floor = _sums(weights, changes, centre, form.clean / length[:, 0])
        # Across a kink or a narrow peak the error wanders, and two rules may agree by chance.
        change = np.abs(value - previous)
        error = np.where(is_hidden | profile.has_kinks, np.maximum(change, last_change), change)
        spread = np.sqrt(value[1])
        tolerance = _TOLERANCE * (size / _SIZES[0]) ** 1.5 * np.array([spread, value[1]]) + floor
        unsettled = (error > tolerance)[:power].any(axis=0) | is_hidden
        error[1] += 2 * spread * np.where(spread > 0, error[0], 0)  # at first, errors are infinite
        error = _SAFETY_FACTOR * (1 + profile.has_kinks) * error + floor
        if taper is not None:
            done = ~is_hidden & (~unsettled | (size == sizes[-1]))
            fitted = (changes[done, : len(places)] - value[0, done, None]) ** power * places**taper
            error[:, done] += np.vecdot(abs(shares[done]), abs(fitted - fitted @ span.T @ span))
        outcome[:, active] = np.array([value, error, rounding])[:, power - 1]
        active, form, window = active[unsettled], form[unsettled], window[:, unsettled]
        cosines, bound = cosines[unsettled], bound[unsettled]
        previous, last_change = value[:, unsettled], change[:, unsettled]
    return outcome


def _sums(weights: Array, changes: Array, centre: Array, offset: Array) -> tuple[Array, ...]:
    """A rule's mean and variance, their rounding, and the error that no rule removes."""
    mean = np.vecdot(weights, changes)
    changes = changes - mean[:, None]
    # Some weights are negative, so a variance that is lost in the error may have either sign.
    variance, reach = np.abs(np.vecdot(weights * changes, changes)), np.abs(changes).max(axis=1)
    blur = ROUNDING * (np.abs(centre) + reach * (1 + np.abs(offset)))
    rounding = np.array([blur, blur * (2 * np.sqrt(variance) + blur)])
    # The tails hold e⁻³⁰ each, and the weights are good to about ten times that.
    tails = 20 * np.exp(-_TAIL) * np.array([reach, reach**2])
    return np.array([mean, variance]), rounding, rounding + tails


def _hidden_peaks(profile: Profile, nodes: Array) -> Array:
    """Which peaks are narrower than the steps between nodes, shape (entries, peaks)."""
    places, widths = profile.peaks
    return (nodes[:, :1] < places) & (places < nodes[:, -1:]) & (widths < np.diff(nodes[:, -2:]))


def _graded(profile: Profile, hidden: Array, nodes: Array, weights: Array) -> tuple[Array, Array]:
    """The rule with twice the nodes: its cells are split, ever more finely towards each peak.

    Places are counted in cells. The density is smooth there, so the weights can be interpolated.
    """
    cells = np.arange(size := nodes.shape[1])
    more = np.pad(nodes, ((0, 0), (0, size)), mode="edge"), np.pad(weights, ((0, 0), (0, size)))
    for entry in np.flatnonzero(hidden.any(axis=1)):
        places, widths = (part[hidden[entry]] for part in profile.peaks)
        centres, ends = np.interp([places, places + widths], nodes[entry], cells)
        reach = np.arcsinh(_GRADED_CELLS / (ends - centres))
        cuts = centres + (ends - centres) * np.sinh(np.linspace(-reach, reach, size // len(places)))
        edges = np.union1d(np.arange(size + 1) - 0.5, cuts.clip(0, size - 1))
        middles, used = (edges[:-1] + edges[1:]) / 2, slice(len(edges) - 1)
        more[0][entry, used] = np.interp(middles, cells, nodes[entry])
        more[1][entry, used] = np.interp(middles, cells, weights[entry]) * np.diff(edges)
    return more
