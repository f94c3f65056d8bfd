"""How far claimed moments lie from a sample's, in standard errors that allow for heavy tails.

A plain z-test fails right formulas: a sample that happens to lack its rare large draws has a
moment that is too small and a standard error that is too small. A sample of N lacks an event of
chance z²/2N as often as a normal value passes z. So each tolerance is z standard errors plus the
weight of that many missing draws, and a moment whose tolerance rivals its size is untestable.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from perturb._checks import Array
from perturb.validation.monte_carlo import Pilot, PowerSums, Tile

FALSE_ALARM_RATE = 5e-4  # half of the promised rate, as the tolerances are not exact
FORMULA_ROUNDING = 1e-10  # a right mean may differ by this share from the kernel's own value
_VARIANCE_ROUNDING = 1e-13  # what E k² − (E k)² may leave of k² where the variance is 0
_TESTS_AN_ENTRY = 4
_RARE_MARGIN = 4  # the second look itself sees only a few of the rarest values
_NORMAL_REACH, _NORMAL_GROWTH = np.sqrt(15 / 3), np.log1p(3)  # as in `weigh`, for normal draws
MAX_TOLERANCES = np.array([[1.0], [0.5]])  # over the mean absolute deviation, and the variance
_SHARP = 0.25  # of those


def threshold_for(entries: int) -> float:
    """The z that shares false alarms equally (Bonferroni), however the entries correlate."""
    return float(-ndtri(FALSE_ALARM_RATE / (_TESTS_AN_ENTRY * entries) / 2))


class Claim(NamedTuple):
    """Claimed means and then variances, along the first axis of each array."""

    values: Array  # infinite where nothing is claimed: such a variance puts no bound on the mean
    names: tuple[str | None, str | None]  # of the two, or None for one that is not claimed
    errors: Array  # their own: standard errors if they were sampled, and otherwise bounds
    draws: Array | None = None  # (2, 1): behind the values, if they were sampled
    replicates: int = 0  # the independent groups of those draws, which gave the standard errors

    @property
    def is_made(self) -> Array:
        return np.array([name is not None for name in self.names])

    def at(self, i: Array, j: Array) -> "Claim":
        """The claim for some entries of its matrix."""
        return self._replace(values=self.values[:, i, j], errors=self.errors[:, i, j])


@dataclass(frozen=True, eq=False)
class Evidence:
    """What the draws establish, whatever is claimed.

    Arrays have shape (2, entries), for means and then variances.
    """

    pilot: Pilot
    sums: PowerSums
    threshold: float
    std: Array  # of one draw's contribution
    tail: Array  # the weight of the missing draws, times the number of draws
    tolerance: Array
    widest: Array  # a moment with a wider tolerance is untestable
    excess: Array  # (entries,): how far the sample's variance may lie above the true one

    @classmethod
    def weigh(cls, pilot: Pilot, sums: PowerSums, threshold: float) -> Self:
        """Work out each moment's tolerance."""
        second, fourth, sixth = (sums.central(order) for order in (2, 4, 6))
        units, rounding = np.array([sums.unit, sums.unit**2]), pilot.rounding
        std = units * np.sqrt([second, (fourth - second**2).clip(0)])
        # The size of the draws in the tail, and a factor for how much larger unseen ones can be.
        reach, growth = np.sqrt(_ratio(sixth, fourth)), np.log1p(_ratio(fourth, second**2))
        tail = threshold**2 * growth * units * [reach, reach**2]
        plain = threshold * std / np.sqrt(sums.draws)
        plain += [rounding, rounding * (2 * std[0] + rounding)]
        # Missing draws can lower a mean of squares only a little, however heavy its tail.
        excess = plain[1] + 2 * threshold**2 / sums.draws * std[0] ** 2
        # Rare draws inflate the standard deviation, and an unlucky centre the mean deviation.
        deviation = np.minimum(sums.unit * sums.absolute / sums.draws, std[0])
        widest = MAX_TOLERANCES * [deviation, std[0] ** 2]
        return cls(pilot, sums, threshold, std, tail, plain + tail / sums.draws, widest, excess)

    @property
    def testable(self) -> Array:
        """Which moments the draws pin down."""
        return (self.tolerance <= self.widest) & ~self.pilot.constant

    @property
    def is_sharp(self) -> Array:
        """Which moments they pin down closely."""
        return self.testable & (self.tolerance <= _SHARP * self.widest)

    def allow_for_rare_values(self, tile: Tile, claim: Claim, rng: np.random.Generator) -> None:
        """Before an entry fails, widen its tolerance by the weight of values that it never drew.

        A narrow peak on a broad kernel leaves no trace in a sample that misses it. The widening
        does not depend on the claim, which only spares the search where it could change nothing.
        """
        z = self.z_scores(claim).max(axis=0)
        failing = np.flatnonzero(z > self.threshold)
        for entry in failing[np.argsort(-z[failing])]:
            if not self.testable[claim.is_made, entry].any():
                return
            weights = []
            for values in tile.further_draws(entry, rng):
                sizes = np.abs(values - self.pilot.centre[entry])
                unseen = sizes[sizes > self.sums.unit[entry]]
                weights.append(np.array([unseen.sum(), unseen @ unseen]) / max(sizes.size, 1))
            self.tolerance[:, entry] += _RARE_MARGIN * np.mean(weights, axis=0)
            if self.z_scores(claim)[:, entry].max() > self.threshold:
                return

    def differences(self, claim: Claim, sums: PowerSums) -> Array:
        """The moments of `sums`, which may be part of the sample, minus those claimed."""
        mean = sums.mean * sums.unit + (self.pilot.centre - claim.values[0])
        variance = sums.central(2) * sums.unit**2 * sums.draws / (sums.draws - 1)
        return np.array([mean, variance - claim.values[1]])

    def _tolerance_of(self, claim: Claim) -> Array:
        """How far a right claim may itself be off, by its rounding and its own errors."""
        size = np.abs(self.pilot.centre)
        rounding = [FORMULA_ROUNDING * size, _VARIANCE_ROUNDING * (size * self.pilot.constant) ** 2]
        if claim.draws is None:
            return rounding + claim.errors
        deviate = -stdtrit(claim.replicates - 1, ndtr(-self.threshold))
        # Its draws can lack rare values too. Student's t allows for tails as heavy as normal ones.
        reach = _NORMAL_REACH * self.std[0]
        normal = self.threshold**2 * _NORMAL_GROWTH * np.array([reach, reach**2])
        return rounding + deviate * claim.errors + (self.tail - normal).clip(0) / claim.draws

    def z_of(self, claim: Claim, differences: Array, tolerance: Array) -> Array:
        """|z| of the claim's `differences` from a reference that has this `tolerance`."""
        both = np.hypot(tolerance, self._tolerance_of(claim))
        return self.threshold * np.abs(differences) / both

    def z_scores(self, claim: Claim) -> Array:
        """|z| of each claimed moment: 0 if it is not claimed, and infinite if it is impossible."""
        signed, own = self.differences(claim, self.sums), self._tolerance_of(claim)
        z = np.where(self.testable, self.z_of(claim, signed, self.tolerance), 0)
        z[1] = np.fmax(z[1], self.z_of(claim, signed.clip(0), self.excess)[1])

        # Chebyshev's and Markov's inequalities hold for any tails, so even an untestable entry
        # cannot be far outside its claimed spread.
        is_constant, rounding, variance = self.pilot.constant, self.pilot.rounding, claim.values[1]
        alpha = 2 * ndtr(-self.threshold)  # the chance that one test fails a right formula
        std = np.sqrt(np.where(is_constant, 0, variance.clip(0) + own[1]) / alpha)
        bounds = [
            np.abs(signed[0]) / (std / np.sqrt(self.sums.draws) + rounding + own[0]),
            np.where(is_constant, np.sqrt(np.abs(variance)), self.std[0])
            / (std + rounding + np.sqrt(own[1])),
        ]
        z = np.fmax(z, self.threshold * np.array(bounds))
        z[1, variance < -(rounding**2 + own[1])] = np.inf
        z[~np.isfinite(claim.values)] = np.inf
        return np.where(claim.is_made[:, None], z, 0)


def _ratio(top: Array, bottom: Array) -> Array:
    """It is 0 where the draws do not vary."""
    return np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0)
