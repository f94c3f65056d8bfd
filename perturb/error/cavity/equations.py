"""The cavity equations, which give the mean and covariance of the weights θ = (w, b) over draws.

As in expectation propagation, each row's loss is replaced by a quadratic in its margin: its site.
The site has a precision λ, and a random shift with mean ν and variance q. With μ_i the row's mean
features times its label, S_i their covariance, α_i its dual variable and a_i the slope of E α_i,

    H = I + Σ λ_i μ_i μ_iᵀ + Σ a_i S_i                      the Hessian
    θ = H⁻¹ Σ ν_i μ_i                                       the mean
    V = H⁻¹ (Σ q_i μ_i μ_iᵀ + Σ E[α_i²] S_i) H⁻¹            the covariance

Taking row i's site away gives its cavity field: the Gaussian margin that the row would have if it
were left out. The loss turns that into the moments of α_i, and those give a better site.
"""

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from perturb._checks import Array
from perturb.error.cavity.parts import BinaryProblem
from perturb.expectations.nystrom import FeatureMoments
from perturb.models.losses import DualMoments

MAX_ROUNDS, MAX_BALANCING_STEPS = 150, 60
BALANCE_TOLERANCE = 3e-3  # of the intercept, in standard deviations of a score
# As noise vanishes a row on the margin becomes a hard constraint, and the equations stop being
# smooth. A cap on the gain, which leaves the mean's fixed point alone, and a least sd avoid that.
MAX_GAIN = 100.0
MIN_FIELD_SD = 0.003  # as a share of the scores' scale


class Sites(NamedTuple):
    """Each row's terms in the equations. Only the shift may be negative."""

    precision: Array  # λ
    shift_variance: Array  # q
    slope: Array  # a
    dual_square: Array  # E α²
    shift: Array  # ν


class CavityField(NamedTuple):
    """A left-out row falls short of its aim by N(shortfall, sd²)."""

    shortfall: Array
    sd: Array
    susceptibility: Array  # χ: how much of the shortfall one unit of α makes up


@dataclass(frozen=True)
class CavitySolution:
    """θ ~ N(theta, covariance), for features less `centre` with a 1 appended."""

    centre: Array  # (m,)
    theta: Array  # (m + 1,)
    covariance: Array  # (m + 1, m + 1)
    inverse_hessian: Array  # (m + 1, m + 1)
    sites: Sites
    field: CavityField
    cavity_variance: Array  # (n,): the part of the field's variance that other rows cause
    alpha: Array  # (n,): E α
    gain: Array  # (n,): how far a site's shift moves for each unit of the row's own α
    mismatch: float  # of the equations, as a share of the scores' scale

    def design(self, features: Array) -> Array:
        """The vectors that θ multiplies, shape (n, m + 1), for features of shape (n, m)."""
        return np.column_stack([features - self.centre, np.ones(len(features))])


def first_sites(problem: BinaryProblem, margins: Array, alpha: Array) -> Sites:
    """Sites that hold the rows near their `margins` in a clean fit with dual variables `alpha`."""
    typical = np.abs(alpha[alpha != 0]).mean() if alpha.any() else problem.costs.mean()
    shortfall = (problem.aims - margins) / problem.unit
    precision = typical / problem.unit * (np.exp(-2 * shortfall**2) + 1e-3)
    shift = alpha + precision * margins
    return Sites(precision, precision * typical * problem.unit / 4, precision, alpha**2, shift)


def solve_cavity(
    problem: BinaryProblem, features: FeatureMoments, sites: Sites, tolerance: float
) -> CavitySolution:
    """Iterate from `sites` until the mismatch is within `tolerance`, or return the best round."""
    equations, mixer = _Equations(problem, features), AndersonMixer()
    best = latest = equations.update(sites)
    state = np.array(sites)
    for _ in range(MAX_ROUNDS - 1):
        if latest.mismatch <= tolerance:
            break
        extrapolated, damped = mixer.propose(state, np.array(latest.sites))
        state = np.where(extrapolated[:-1].min(axis=0) < 0, damped, extrapolated)
        latest = equations.update(Sites(*state))
        if latest.mismatch < best.mismatch:
            best = latest
    return best


class _Equations:
    def __init__(self, problem: BinaryProblem, features: FeatureMoments) -> None:
        self._problem, self._features = problem, features
        self._has_free_intercept = problem.model.intercept_penalty == 0
        # Centring avoids cancellation, and only a free intercept can absorb it.
        self._centre = features.mean.mean(axis=0) * self._has_free_intercept
        # μ_i is a column here, so that sums over few features run along whole lines.
        self._means = np.ones((len(self._centre) + 1, len(problem.signs)))
        self._means[:-1] = (features.mean - self._centre).T
        self._means *= problem.signs

    def update(self, sites: Sites) -> CavitySolution:
        """One round: the distribution of θ under these sites, and the sites that it implies."""
        problem, features = self._problem, self._features

        # The distribution of θ.
        curvature = self._sum(sites.precision, sites.slope)
        inverse = inverse_hessian(problem, curvature, sites.dual_square)
        theta = inverse @ (self._means @ sites.shift)
        covariance = inverse @ self._sum(sites.shift_variance, sites.dual_square) @ inverse
        margins, w = theta @ self._means, theta[:-1]
        scores = margins * problem.signs - theta[-1]
        scale = min(problem.unit, float(scores @ scores / len(scores)) ** 0.5) + 1e-6 * problem.unit

        # Each row's cavity field, by Sherman and Morrison's formula.
        leverage = self._quadratic_forms(inverse)
        kept = np.maximum(1 - sites.precision * leverage, 1e-9)
        cavity_leverage = leverage / kept
        variance = self._quadratic_forms(covariance) - leverage**2 * sites.shift_variance
        variance = np.maximum(variance, 0) / kept**2 + (MIN_FIELD_SD * scale) ** 2
        own_variance = np.abs(features.traces(covariance[:-1, :-1] + w[:, None] * w))
        sd = np.sqrt(variance + own_variance)
        susceptibility = cavity_leverage + features.traces(inverse[:-1, :-1]) + features.missed
        if problem.model.loss.saturates:  # or the range of α between its bounds may round to 0
            susceptibility = np.maximum(susceptibility, 1e-4 * sd / problem.costs)
        shortfall = problem.aims - (margins - leverage * sites.shift) / kept
        field = CavityField(shortfall, sd, susceptibility)

        # The dual variables, and the sites that answer a change of margin as they do.
        if self._has_free_intercept:
            field, (slope, alpha, square) = balance_classes(field, problem)
        else:
            slope, alpha, square = problem.model.loss.dual_moments(*field, problem.costs)
        cavity_margins = problem.aims - field.shortfall
        gain = 1 / np.maximum(1 - slope * cavity_leverage, 1 / MAX_GAIN)
        precision = ratio(gain - 1, cavity_leverage)
        shift_variance = gain**2 * np.maximum(square - alpha**2 - slope**2 * variance, 0)
        shift = alpha * gain + precision * cavity_margins

        mismatch = max(
            np.abs(cavity_margins + alpha * cavity_leverage - margins).max() / scale,
            _share(np.abs(slope - sites.slope).sum(), slope.sum()) / 3,
            _share(np.abs(square - sites.dual_square).sum(), square.sum()) / 3,
        )
        sites = Sites(precision, shift_variance, slope, square, shift)
        return CavitySolution(
            self._centre, theta, covariance, inverse, sites, field, variance, alpha, gain, mismatch
        )

    def _sum(self, of_means: Array, of_covariances: Array) -> Array:
        """Σ of_means_i μ_i μ_iᵀ + Σ of_covariances_i S_i."""
        rooted = self._means * np.sqrt(of_means)
        total = rooted @ rooted.T
        total[:-1, :-1] += self._features.weighted_covariance(of_covariances)
        return total

    def _quadratic_forms(self, matrix: Array) -> Array:
        return np.einsum("ki,ki->i", matrix @ self._means, self._means)


def balance_classes(field: CavityField, problem: BinaryProblem) -> tuple[CavityField, DualMoments]:
    """Move the intercept until Σ y E α = 0, by Newton's method inside a growing bracket."""
    move, low, high, reach = 0.0, -np.inf, np.inf, problem.unit
    for _ in range(MAX_BALANCING_STEPS):
        moved = field._replace(shortfall=field.shortfall - problem.signs * move)
        duals = problem.model.loss.dual_moments(*moved, problem.costs)
        excess = float(problem.signs @ duals.mean)
        size = min(float(duals.slope @ field.sd), float(np.abs(duals.mean).sum()))
        if abs(excess) <= BALANCE_TOLERANCE * size:
            break
        low, high = (move, high) if excess > 0 else (low, move)
        move += excess / max(float(duals.slope.sum()), abs(excess) / reach)
        reach *= 2
        if not low < move < high:
            move = (low + high) / 2
    return moved, duals


def ratio(numerator: Array | float, denominator: Array | float) -> Array:
    """The quotient, or 0 where the denominator is 0."""
    return np.asarray(numerator / np.where(denominator == 0, np.inf, denominator))


def _share(change: float, total: float) -> float:
    """Any change counts as the whole of a total of 0."""
    return float(change / total if total else change > 0)


def relative_size(change: Array, scores: Array) -> float:
    """The root mean square of a change in the scores, as a share of their spread."""
    return math.sqrt(_share(np.mean(change**2), scores.var()))


def inverse_hessian(problem: BinaryProblem, matrix: Array, dual_square: Array) -> Array:
    """H⁻¹, given the rows' part of H in `matrix`, to which the regulariser is added in place."""
    diagonal = matrix.reshape(-1)[:: len(matrix) + 1]
    diagonal[:-1] += 1
    all_but_free = 1e-6 * dual_square.max() ** 0.5 / problem.unit
    diagonal[-1] += problem.model.intercept_penalty or all_but_free
    factor, failed = lapack.dpotrf(matrix)
    if failed:  # rounding has swamped the regulariser
        return np.linalg.pinv(matrix, hermitian=True)
    root = lapack.dtrtri(factor, overwrite_c=True)[0]
    return root @ root.T


class AndersonMixer:
    """Anderson's extrapolation of x ← f(x), for states whose lines have different scales."""

    memory = 5
    damping = 0.8
    setback = 1.5  # a step this much longer than the last one shows that the history misleads

    def __init__(self) -> None:
        self._history: deque[tuple[Array, Array]] = deque(maxlen=self.memory)

    def propose(self, state: Array, updated: Array) -> tuple[Array, Array]:
        """Return the extrapolated next state, and the plain damped one."""
        step = updated - state
        extrapolated = damped = state + self.damping * step
        if held := len(self._history):
            targets, steps = map(np.array, zip(*self._history, strict=True))
            weights = ratio(1, np.abs(damped).sum(axis=1, keepdims=True))
            past, now = (steps * weights).reshape(held, -1), (step * weights).ravel()
            if now @ now > self.setback**2 * (past[-1] @ past[-1]):
                self._history.clear()
            else:
                past -= now
                normal = past @ past.T
                normal.flat[:: held + 1] += 1e-8 * normal.trace()  # if that is 0, so are the shares
                shares = lapack.dposv(normal, past @ now)[1]
                extrapolated = damped - np.tensordot(shares, targets - damped, 1)
        self._history.append((damped, step))
        return extrapolated, damped
