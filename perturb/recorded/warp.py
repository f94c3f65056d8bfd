"""Features whose error bars grow with their values, as percentage errors and counts do.

Such a bar was worked out from the recorded value w, but the noise came from the true value x. Taken
as it stands, it makes low values look precise. So the noise is modelled as N(0, s² g(x)²), where
g(x) = (floor² + x²)^(power/2) is fitted to the bars and s = bar / g(w).

These features are often skewed too, so each gets a monotone warp x = f(z) under which its true
values are nearest to N(0, 1). Each recorded value then becomes a Gaussian site in z, with the mean
and variance that it gives that marginal: one step of expectation propagation, so an approximation.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import stdtr

from perturb._checks import Array

_SIGNIFICANCE = 5e-4  # for bars to count as depending on their values; tables have many features
_MAX_FORMULA_SCATTER = 0.1  # of log bars about g, for them to be a plain function of the value
_MAX_PERCENT_SCATTER = 1.25
_MAX_RELATIVE_SIZE = 3.0  # of s over the typical one. The rest of a wider bar does not grow
_MAX_LOG_GROWTH, _JITTER_REACH = 30.0, 3.0
_KNEES = (0.5, 2.0, 8.0, 1e5)  # in median absolute values
_LIKELIHOOD_SLACK, _MAX_NEGATIVE_SHARE = 3.0, 0.05
_MAX_FIT_ROWS, _SCORING_STEPS = 1000, 6
_GRID = np.linspace(-1, 1, 41)
_MAX_Z, _MAX_GRID_REACH = 8.0, 9.0
_MIN_SITE_PRECISION = 0.01  # a likelihood that is not log-concave can ask for a negative one
_MIN_QUADRATURE_WIDTH = 1e-4  # under it the warp is straight across an error bar
_EXACT_BAR = 1e-3  # relative. It lets the fit's quadrature take exact values too
_NODES, _WEIGHTS = hermegauss(9)


@dataclass(frozen=True)
class Growth:
    """How one feature's error bars depend on its values."""

    floor: float
    power: float
    log_size: float  # the typical s
    jitter: float  # the scatter in log s that the noise in w could make by itself

    @classmethod
    def fit(cls, values: Array, bars: Array, centre: float, spread: float) -> "Growth | None":
        """By regression of positive `bars` on the values, or None if they are unrelated."""
        sizes, logs = np.abs(values), np.log(bars)
        if len(values) < 4 or np.ptp(logs) < 1e-6 or np.ptp(sizes) <= 1e-9 * sizes.max():
            return None
        floors = np.quantile(sizes[sizes > 0], [0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0])
        floors[0] *= 1e-6
        levels = np.log(np.hypot(floors[:, None], values))
        offsets = levels - levels.mean(axis=1, keepdims=True)
        powers = offsets @ logs / (offsets**2).sum(axis=1)
        scatters = (logs - powers[:, None] * offsets).std(axis=1)
        best = scatters.argmin()
        is_formula = scatters[best] < _MAX_FORMULA_SCATTER * min(logs.std(), 1.0)
        if not (is_formula or _are_related((values - centre) / spread, bars / spread)):
            return None
        floor, power = float(floors[best]), float(powers[best])
        # Noise in w flattens the regression of bars that are a percentage of the true value. They
        # are known by scattering about a percentage of w no more than that noise does.
        low, middle, high = np.quantile(logs - levels[0], [0.16, 0.5, 0.84])
        if not is_formula and (high - low) / 2 < _MAX_PERCENT_SCATTER * np.exp(middle):
            return cls(float(floors[0]), 1.0, float(middle), float(high - low) / 2)
        slopes = abs(power) * sizes / np.hypot(floor, values) ** 2
        jitter = min(scatters[best], np.median(slopes * bars))
        return cls(floor, power, float(np.mean(logs - power * levels[best])), float(jitter))

    def bars_at(self, truth: Array, values: Array, bars: Array) -> Array:
        """The noise's standard deviation, if these recorded values have this `truth`.

        A bar that follows the true value gives an s that is low just where the noise is high, which
        would bias every mean. So an s within the jitter of the typical one is drawn to it.
        """
        recorded, true = (self.power * np.log(np.hypot(self.floor, x)) for x in (values, truth))
        typical = np.exp((self.log_size + recorded).clip(-300, 300))
        growing = np.minimum(bars, _MAX_RELATIVE_SIZE * typical)
        growth = (true - recorded).clip(-_MAX_LOG_GROWTH, _MAX_LOG_GROWTH)
        if self.jitter:
            excess = np.log(np.where(bars > 0, bars / typical, 1.0))
            growth = growth - excess * np.exp(-((excess / (_JITTER_REACH * self.jitter)) ** 4))
        return np.hypot(np.sqrt(bars**2 - growing**2), growing * np.exp(growth))


def _are_related(values: Array, bars: Array) -> bool:
    """Score tests of whether the true mean or variance changes with the bar, in standard units.

    A plain correlation will not do: wide bars scatter their values far, whatever the truth.
    """
    weights = 1 / (1 + bars**2)
    ranks = np.searchsorted(np.sort(bars), bars)
    for excess, precision in ((values, weights), (values**2 - 1 - bars**2, weights**2)):
        centred = [part - np.average(part, weights=precision) for part in (excess, ranks)]
        terms = precision * centred[0] * centred[1]
        if terms.std() > 0:
            t = terms.mean() / terms.std() * np.sqrt(len(terms))
            if 2 * stdtr(len(terms) - 2, -abs(t)) < _SIGNIFICANCE:
                return True
    return False


@dataclass(frozen=True)
class Warp:
    """x = knee h(mean + std z), where h is softplus for a positive feature and sinh for any other.

    Softplus is exponential below the knee and straight above it, and sinh is the reverse. So
    log-normal, normal and what lies between are all in reach.
    """

    growth: Growth
    is_positive: bool
    knee: float
    zero_share: float  # of values that are exactly 0 ± 0, which no smooth warp can reach
    mean: float = 0.0
    std: float = 1.0

    @classmethod
    def fit(cls, growth: Growth, values: Array, bars: Array, weights: Array) -> "Warp":
        """The longest-tailed warp that fits about as well as any: a short tail shrinks too much.

        If every value is positive, so is the truth.
        """
        is_zero = (values == 0) & (bars == 0)
        zero_share = float(np.average(is_zero, weights=weights))
        values, bars, weights = values[~is_zero], bars[~is_zero], weights[~is_zero]
        families = [bool(values.min() > 0)]
        if 0 < np.mean(values <= 0) < _MAX_NEGATIVE_SHARE:  # which the noise alone may explain
            families.insert(0, True)
        typical = float(np.median(np.abs(values[values != 0])))
        bars = np.where(bars > 0, bars, _EXACT_BAR * np.abs(values))
        step = -(-len(values) // _MAX_FIT_ROWS)
        chosen = np.argsort(values)[step // 2 :: step]
        sample = values[chosen], bars[chosen], weights[chosen]
        starts = (
            cls(growth, is_positive, typical * knee, zero_share)
            for is_positive in families
            for knee in (_KNEES[::-1] if is_positive else _KNEES[:-1])
        )
        fits = [start._fitted(*sample) for start in starts]
        best = max(likelihood for _, likelihood in fits)
        return next(warp for warp, likelihood in fits if likelihood >= best - _LIKELIHOOD_SLACK)

    def _fitted(self, values: Array, bars: Array, weights: Array) -> tuple["Warp", float]:
        """This shape with its mean and std, by Fisher scoring; and the values' log-likelihood."""
        start = self.to_normal(np.maximum(values, bars) if self.is_positive else values)
        warp = replace(self, mean=float(start.mean()), std=float(start.std()) or 1.0)
        nodes, logs = warp._likelihood(values, bars)
        mean, std = 0.0, 1.0
        for _ in range(_SCORING_STEPS):
            means, variances, evidence = _tilted((nodes - mean) / std, logs - np.log(std))
            gains = (1 - variances).clip(_MIN_SITE_PRECISION)
            shift = weights @ means / (weights @ gains)
            excess = weights @ ((means - gains * shift) ** 2 + variances - 1) / (weights @ gains**2)
            mean += std * np.clip(shift, -1, 1)
            # Adding its standard error keeps intervals honest where noise swamps the variance.
            stderr = min(np.sqrt(2 / (weights @ gains**2)), 1.0)
            std *= np.sqrt(np.clip(np.hypot(max(1 + excess, 0), stderr), 0.25, 4))
        fitted = replace(warp, mean=float(warp.mean + warp.std * mean), std=float(warp.std * std))
        return fitted, float(weights @ evidence)

    def to_values(self, z: Array) -> Array:
        """f(z)."""
        u = (self.mean + self.std * z).clip(-300, None if self.is_positive else 300)
        return self.knee * (np.logaddexp(0, u) if self.is_positive else np.sinh(u))

    def to_normal(self, x: Array) -> Array:
        """The inverse of f. What a positive feature cannot reach goes far into its lower tail."""
        if not self.is_positive:
            return (np.arcsinh(x / self.knee) - self.mean) / self.std
        ratio = np.where(x > 0, x / self.knee, 1.0)
        return np.where(x > 0, (ratio + np.log(-np.expm1(-ratio)) - self.mean) / self.std, -_MAX_Z)

    def sites(self, values: Array, bars: Array) -> tuple[Array, Array]:
        """The values and variances in z that stand for these recorded values, which are finite."""
        z, widths = self._linearised(values, bars)
        variances, is_wide = widths**2, widths > _MIN_QUADRATURE_WIDTH
        means, left, _ = _tilted(*self._likelihood(values[is_wide], bars[is_wide]))
        left = np.maximum(left, (_MIN_QUADRATURE_WIDTH / 10) ** 2)  # all mass may be on one node
        precisions = np.maximum(1 / left - 1, _MIN_SITE_PRECISION)
        z[is_wide], variances[is_wide] = means * (1 + 1 / precisions), 1 / precisions
        return z, variances

    def moments(self, means: Array, variances: Array) -> tuple[Array, Array, Array]:
        """The mean and variance of f(z) for Gaussian z, and the slope of its regression on z."""
        stds, weights = np.sqrt(variances), _WEIGHTS / _WEIGHTS.sum()
        values = self.to_values(means[..., None] + stds[..., None] * _NODES)
        offsets = values - (mean := values @ weights)[..., None]
        return mean, offsets**2 @ weights, offsets @ (weights * _NODES) / np.where(stds, stds, 1.0)

    def _linearised(self, values: Array, bars: Array) -> tuple[Array, Array]:
        values = np.maximum(values, bars) if self.is_positive else values
        z = self.to_normal(values)
        return z, self.to_normal(values + bars) - z

    def _likelihood(self, values: Array, bars: Array) -> tuple[Array, Array]:
        """Nodes in z for each value, (n, nodes), and the log of p(w | z) dz at them.

        They crowd about the value, and thin out as a sinh does until they cover the prior too.
        """
        z, widths = self._linearised(values[:, None], bars[:, None])
        widths = widths.clip(_MIN_QUADRATURE_WIDTH / 100)
        centres, widths = z / (1 + widths**2), widths / np.hypot(1, widths)
        reach = np.arcsinh((np.abs(centres) + _MAX_Z) / widths).clip(max=_MAX_GRID_REACH)
        nodes = centres + widths * np.sinh(reach * _GRID)
        truth = self.to_values(nodes)
        noise = self.growth.bars_at(truth, values[:, None], bars[:, None])
        misses = ((values[:, None] - truth) / noise).clip(-1e50, 1e50)
        return nodes, np.log(widths * reach * np.cosh(reach * _GRID) / noise) - misses**2 / 2


def with_zeros(mean: Array, variance: Array, share: float | Array) -> tuple[Array, Array]:
    """The mean and variance of a value that is 0 with this chance, and else has these."""
    return (1 - share) * mean, (1 - share) * (variance + (np.sqrt(share) * mean) ** 2)


def _tilted(nodes: Array, logs: Array) -> tuple[Array, Array, Array]:
    """The mean, variance and log normaliser, up to a constant, of N(0, 1) times a likelihood."""
    logs = logs - nodes**2 / 2
    peaks = logs.max(axis=1)
    masses = np.exp(logs - peaks[:, None])
    totals = masses.sum(axis=1)
    means = (masses * nodes).sum(axis=1) / totals
    variances = (masses * (nodes - means[:, None]) ** 2).sum(axis=1) / totals
    return means, variances, peaks + np.log(totals)
