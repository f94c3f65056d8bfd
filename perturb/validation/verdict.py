"""The verdict of `check_moments`, put together from what the draws say of each moment."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from perturb._checks import Array
from perturb._plotting import BLUE, GREEN, GREY, VERMILION, Axes, draw
from perturb._results import Tabular

if TYPE_CHECKING:
    import pandas as pd

MOMENTS = {"mean": "means", "variance": "variances", "cross_product": "cross products"}


@dataclass(frozen=True, eq=False, repr=False)
class MomentCheck(Tabular):
    """The verdict of `check_moments`.

    Attributes
    ----------
    passed : bool
        Whether no moment contradicts the draws: ``max_z <= threshold``.
    conclusive : bool
        Whether each moment was tested in most of the entries that the noise moves: for a symmetric
        matrix, both on the diagonal and off it.
    checked : tuple of str
        The moments that were claimed, of "mean", "variance" and "cross_product".
    max_z, threshold : float
        The largest disagreement, and the largest allowed for this many entries, in standard errors
        that are widened for heavy tails and rounding. They include those of sampled moments.
    worst : (str, int, int)
        Where `max_z` is: one of `checked`, and the entry.
    draws, entries : int
        The number of draws, and of distinct entries: n (n + 1) / 2, or n m with `Y`. A cross
        product has m (m + 1) / 2 of its own, and a statistic is one entry.
    untestable : int
        Entries with a moment beyond the reach of the check.
    untestable_means, untestable_variances, untestable_cross_products : int
        The same for each moment.
    z_mean, z_variance, z_cross_product : arrays of the claims' shapes, or None if not claimed
        Each entry's disagreement. NaN where it is untestable and breaks no bound.
    """

    passed: bool
    conclusive: bool
    max_z: float
    threshold: float
    worst: tuple[str, int, int]
    draws: int
    entries: int
    untestable: int
    untestable_means: int
    untestable_variances: int
    z_mean: Array | None
    z_variance: Array | None
    _convergence: dict[str, Array]
    checked: tuple[str, ...] = ("mean", "variance")
    untestable_cross_products: int = 0
    z_cross_product: Array | None = None

    def to_frame(self) -> "pd.DataFrame":
        """Error against draws: columns draws, expected, and mean_error or the like for each moment.

        An error is the root mean square, over testable entries, of the sample's moment minus the
        formula's, in standard deviations of one draw. Right formulas follow expected, which is
        1/√draws. For moments that were themselves sampled it levels off at their standard error.
        """
        import pandas as pd

        return pd.DataFrame(self._convergence)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the error against the number of draws, beside the 1/√N line."""
        return draw(plot_convergence, ax, self.to_frame())

    def __repr__(self) -> str:
        moment, i, j = self.worst
        verdict = "passed" if self.conclusive else "inconclusive"
        return (
            f"MomentCheck({verdict if self.passed else 'FAILED'}: max_z={self.max_z:.3g} at "
            f"{moment}[{i}, {j}], threshold={self.threshold:.3g}, draws={self.draws}; untestable: "
            f"{self._untested()} of {self.entries})"
        )

    def _untested(self) -> str:
        counts = self.untestable_means, self.untestable_variances, self.untestable_cross_products
        return " and ".join(
            f"{count} {MOMENTS[name]}"
            for name, count in zip(MOMENTS, counts, strict=True)
            if name in self.checked
        )


class Finding(NamedTuple):
    """What the draws say of one claimed moment."""

    z: Array  # NaN where the entry is untestable and breaks no bound
    worst: tuple[float, int, int]  # the largest z, and its entry
    untestable: Array  # a symmetric matrix's entries are marked once
    conclusive: bool
    errors: Array  # the sample's differences from it, after each running total of draws
    own_error: float  # what the claim says of itself, in the same units


def conclude(
    matrices: list[dict[str, Finding]], threshold: float, totals: Array, entries: int
) -> MomentCheck:
    """The verdict on the findings of one matrix or two, after these running `totals` of draws."""
    found = {name: finding for matrix in matrices for name, finding in matrix.items()}
    worst = max(found, key=lambda name: found[name].worst[0])
    max_z, i, j = found[worst].worst
    z = {name: finding.z for name, finding in found.items()}
    counts = {name: int(finding.untestable.sum()) for name, finding in found.items()}
    either = [np.any([f.untestable for f in matrix.values()], axis=0) for matrix in matrices]
    own = [finding.own_error**2 for finding in found.values() if finding.own_error >= 0]
    return MomentCheck(
        passed=max_z <= threshold,
        conclusive=all(finding.conclusive for finding in found.values()),
        checked=tuple(found),
        max_z=max_z,
        threshold=threshold,
        worst=(worst, i, j),
        draws=int(totals[-1]),
        entries=entries,
        untestable=sum(int(marks.sum()) for marks in either),
        untestable_means=counts.get("mean", 0),
        untestable_variances=counts.get("variance", 0),
        untestable_cross_products=counts.get("cross_product", 0),
        z_mean=z.get("mean"),
        z_variance=z.get("variance"),
        z_cross_product=z.get("cross_product"),
        _convergence={
            "draws": totals,
            **{f"{name}_error": finding.errors for name, finding in found.items()},
            "expected": np.sqrt(1 / totals + (np.mean(own) if own else 0)),
        },
    )


def plot_convergence(ax: "Axes", frame: "pd.DataFrame") -> None:
    """Draw the table of `check_moments`: right formulas follow 1/√N, and wrong ones level off."""
    is_plain = np.allclose(frame["expected"], frame["draws"] ** -0.5, rtol=0.01)
    label = "1/√N" if is_plain else "1/√N, with the formula's own error"
    ax.loglog(frame["draws"], frame["expected"], "--", color=GREY, label=label)
    styles = {"mean": (BLUE, "o"), "variance": (VERMILION, "s"), "cross product": (GREEN, "^")}
    for moment, (colour, marker) in styles.items():
        if (column := f"{moment.replace(' ', '_')}_error") not in frame:
            continue
        errors = frame[column].astype(float)
        label = moment if errors.notna().any() else f"{moment} (nothing to show)"
        ax.loglog(frame["draws"], errors, marker=marker, markersize=4, color=colour, label=label)
    ax.set_xlabel("Draws, N")
    ax.set_ylabel("Sample minus formula\n(RMS, in standard deviations of one draw)")
    ax.legend(frameon=False)
