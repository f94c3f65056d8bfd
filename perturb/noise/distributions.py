"""A SciPy distribution as nodes and weights, from which its moments and other means are summed.

The density is integrated on panels that widen away from the median, and that are halved round any
kink, jump or pole. A distribution that does not then add up to 1 has no rule, and is sampled.
"""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.polynomial.legendre import leggauss

from perturb._checks import Array
from perturb.noise.rows import NoisyRows

_NODES, _SHARES = leggauss(12)
_STEPS = 2.0 ** (np.arange(-4, 121) / 2)  # the panels' edges, in quartile deviations
_HALVINGS, _MAX_PANELS = 30, 20_000
_PANEL_TOLERANCE, _MASS_TOLERANCE = 1e-11, 1e-7
_MAX_ATOMS = 1 << 18
_MAX_SHAPES = 256
_NEGLIGIBLE = 1e-40
_FAR_MEETINGS = 1e-6
_MAX_WIDTHS = 1000  # of a wave. Further out, its oscillation cancels what mass there is


@dataclass(frozen=True, eq=False)
class Standard:
    """A distribution with no `loc` or `scale`, as seen from its median."""

    frozen: Any
    median: float
    panels: Array  # (panels, 2): where the density is smooth
    atoms: Array  # (2, atoms): the places and masses of all the rest
    unit: float = 1.0

    def _integrate(self, panels: Array) -> tuple[Array, Array]:
        """Nodes and the logarithms of their weights, each (panels, nodes)."""
        halves = np.diff(panels) / 2
        nodes = panels[:, :1] + halves * (_NODES + 1)
        if not len(panels):
            return nodes, nodes
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")  # far out, many densities underflow aloud
            logs = self.frozen.logpdf(self.median + nodes) + np.log(halves * _SHARES)
        return nodes, np.where(logs < 1, logs, -np.inf)

    def _masses(self, panels: Array) -> Array:
        return np.exp(self._integrate(panels)[1]).sum(axis=1)

    @cached_property
    def _by_panel(self) -> tuple[Array, Array]:
        return self._integrate(self.panels)

    @cached_property
    def _nodes(self) -> Array:
        """Every node's distance from the median, and its mass."""
        nodes, logs = self._by_panel
        return np.abs(np.hstack([[nodes.ravel(), np.exp(logs).ravel()], self.atoms]))

    def tail(self, reach: float = -1.0) -> float:
        """The chance of a value further than `reach` from the median: by default, of any."""
        distances, masses = self._nodes
        return float(masses @ (distances > reach))

    @cached_property
    def centre(self) -> float:
        """The mean less the median, or 0 if there is no mean."""
        return float(np.nan_to_num(self.moment(1)))

    @cached_property
    def extent(self) -> float:
        """How far from the median there is any mass to speak of."""
        kept = np.exp(self._by_panel[1]).sum(axis=1) > _NEGLIGIBLE
        atoms = self.atoms[0, self.atoms[1] > _NEGLIGIBLE]
        return float(np.abs(np.r_[self.panels[kept].ravel(), atoms]).max())

    def rule(self, width: float, reach: float) -> tuple[Array, Array]:
        """Nodes within `reach` and their weights, for functions that are smooth over `width`."""
        is_near = np.abs(self.panels).min(axis=1) < min(reach, self.extent)
        lows, lengths = self.panels[is_near, 0], np.diff(self.panels[is_near])[:, 0]
        counts = (lengths / width).astype(int) + 1
        places = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
        steps = (lengths / counts).repeat(counts)[:, None]
        nodes, logs = self._integrate(
            lows.repeat(counts)[:, None] + steps * (places[:, None] + [0, 1])
        )
        nodes, weights = np.hstack([[nodes.ravel(), np.exp(logs).ravel()], self.atoms])
        weights /= weights.sum() + np.exp(self._by_panel[1][~is_near]).sum()
        kept = (np.abs(nodes) <= reach) & (weights > _NEGLIGIBLE)
        return nodes[kept], weights[kept]

    def moment(self, order: int, centre: float = 0.0) -> float:
        """E (value − median − centre)^order, or NaN if it is not finite."""
        nodes, logs = self._by_panel
        with np.errstate(all="ignore"):
            sizes = np.exp(logs + order * np.log(np.abs(nodes - centre)))
            parts = (sizes * np.sign(nodes - centre) ** order).sum(axis=1)
            total = parts.sum() + self.atoms[1] @ (self.atoms[0] - centre) ** order
            for side in (1, -1):
                outer = (side * self.panels).min(axis=1) > 0.99 * self.unit * _STEPS[-4]
                last = parts[outer][np.argsort(side * self.panels[outer, 0])]
                if len(last) < 3 or abs(last[-1]) <= 1e-16 * sizes.sum() < np.inf:
                    continue
                # Under a power law the panels' parts are a geometric series.
                before, ratio = last[-2:] / last[-3:-1]
                is_summable = ratio < 1 - 1e-6 and abs(ratio - before) < 1e-7 * (1 - ratio)
                total += last[-1] * ratio / (1 - ratio) if is_summable else np.nan
        return float(total / self.tail()) if np.isfinite(total) else np.nan


@lru_cache(maxsize=_MAX_SHAPES)
def _standard(family: Any, shapes: tuple[float, ...]) -> Standard | None:
    frozen = family(*shapes)
    low, median, high = frozen.ppf([0.25, 0.5, 0.75])
    for by_cdf in (False, True):
        if hasattr(family, "pdf"):
            found = _continuous(frozen, median, (high - low) / 2, by_cdf)
        else:
            found = _discrete(frozen, median)
        if found and abs(found.tail() - 1) < _MASS_TOLERANCE:
            return found
    return None


def _discrete(frozen: Any, median: float) -> Standard | None:
    if hasattr(frozen.dist, "xk"):  # it was given by its values
        places, masses = frozen.dist.xk, frozen.dist.pk
    else:
        places = median + np.arange(-_MAX_ATOMS, _MAX_ATOMS)
        masses = frozen.pmf(places)
        if masses[0] or masses[-1]:
            return None
    atoms = np.array([places - median, masses], dtype=float)
    return Standard(frozen, median, np.empty((0, 2)), atoms[:, masses > 0])


def _continuous(frozen: Any, median: float, unit: float, by_cdf: bool) -> Standard | None:
    """A jump can hide between nodes. The cdf shows it, but may be slow, so it is tried second."""
    edges = np.r_[-unit * _STEPS, 0, unit * _STEPS].clip(*np.subtract(frozen.support(), median))
    edges = np.unique(edges)
    panels, settled = np.column_stack([edges[:-1], edges[1:]]), []
    density = Standard(frozen, median, panels, np.empty((2, 0)))
    masses = density._masses(panels)
    for _ in range(_HALVINGS):
        middles = panels.mean(axis=1)
        halves = np.column_stack([panels[:, 0], middles, middles, panels[:, 1]]).reshape(-1, 2)
        finer = density._masses(halves)
        truth = np.diff(frozen.cdf(median + panels))[:, 0] if by_cdf else finer[::2] + finer[1::2]
        is_smooth = np.abs(truth - masses) < _PANEL_TOLERANCE
        settled.append(panels[is_smooth])
        panels, masses = halves[~is_smooth.repeat(2)], finer[~is_smooth.repeat(2)]
        if len(panels) > _MAX_PANELS:
            return None
    left_over = np.diff(frozen.cdf(median + panels))[:, 0].clip(0)
    atoms = np.array([panels.mean(axis=1), left_over])
    return Standard(frozen, median, np.vstack(settled), atoms, unit)


_NO_NOISE = Standard(None, 0.0, np.empty((0, 2)), np.array([[0.0], [1.0]]))


@dataclass(frozen=True, eq=False)
class NoisyColumn:
    """One feature's noisy values: each is its median + N(0, variance) + scale · a `Standard`."""

    medians: Array  # (n,), as are the next three
    variances: Array
    scales: Array
    kinds: Array  # index into `standards`, of which the last is no noise
    standards: list[Standard]
    name: str = ""
    _moments: dict[int, Array] = field(default_factory=dict, init=False)

    @cached_property
    def centres(self) -> Array:
        """Each value's mean, or its median if it has none."""
        return self.medians + self.scales * np.array([s.centre for s in self.standards])[self.kinds]

    def moment(self, order: int) -> Array:
        """Each value's central moment."""
        if order in self._moments:
            return self._moments[order]
        total = np.zeros(len(self.kinds))
        for j in range(0, order + 1, 2):
            own = np.array([_central_moment(s, order - j) for s in self.standards])[self.kinds]
            if np.isnan(own).any():
                raise ValueError(
                    f"{self.name} has tails too heavy for this kernel: the result needs its moment "
                    f"of order {order}, which is not finite. Use lighter tails, a lower degree, or "
                    "a bounded kernel such as RBF"
                )
            normal = float(math.comb(order, j) * math.prod(range(1, j, 2)))
            total += normal * self.variances ** (j // 2) * own * self.scales ** (order - j)
        return self._moments.setdefault(order, total)

    def characteristic(self, frequency: float) -> Array:
        """E exp(i frequency (value − centre)) for each value."""
        means = np.exp(-self.variances * frequency**2 / 2).astype(complex)
        for standard, scale, group in self.groups() if frequency else ():
            width = 4 / abs(frequency * scale)
            reach = max(_MAX_WIDTHS * width, np.abs(standard.atoms[0]).max(initial=0))
            nodes, weights = standard.rule(width, reach)
            means[group] *= weights @ np.exp(1j * frequency * scale * (nodes - standard.centre))
        return means

    def groups(self) -> Iterator[tuple[Standard, float, Array]]:
        """Each distinct standard and scale, with a mask of the values that have it."""
        keys = self.kinds + 1j * self.scales
        return ((self.standards[int(key.real)], key.imag, keys == key) for key in np.unique(keys))

    def reach(self, distance: float) -> float:
        """How far two values so far apart can stray together, and still meet to matter."""
        reaches = []
        for kind in np.unique(self.kinds):
            standard, scale = self.standards[kind], self.scales[self.kinds == kind].max()
            near = far = max(distance / scale, standard.unit)
            while standard.tail(far) ** 2 * near / far > _FAR_MEETINGS * standard.tail(near):
                far *= 1.25
            reaches.append(scale * min(far, standard.extent))
        return max(reaches)


@lru_cache(maxsize=64 * _MAX_SHAPES)
def _central_moment(standard: Standard, order: int) -> float:
    if order == 1:
        return 0 * standard.moment(1)  # exactly 0, if it is finite
    return standard.moment(order, standard.centre) if order else 1.0


@lru_cache(maxsize=4)
def noisy_columns(rows: NoisyRows) -> list[NoisyColumn]:
    """Each row taken alone. Empty for correlations, functions and distributions with no rule."""
    gaussian, shape = rows.marginal(), rows.X.shape
    if gaussian.is_correlated or len(rows.customs) > 1 or rows.has_function:
        return []
    medians, scales, kinds = gaussian.X, np.ones(shape), np.zeros(shape, int)
    standards, name = [], ""
    for term in rows.customs:
        given = {key: value[:, term.columns] for key, value in term.parameters().items()}
        loc, scale = given.pop("loc", 0.0), given.pop("scale", 1.0)
        listed = np.reshape(list(given.values()), (len(given), rows.X.size)).T
        distinct, kinds = np.unique(listed, axis=0, return_inverse=True)
        found = (
            _standard(term.sampler.dist, tuple(row)) for row in distinct[:_MAX_SHAPES].tolist()
        )
        standards = [standard for standard in found if standard is not None]
        if len(standards) < len(distinct) or term.factors.min() < 0:
            return []
        kinds, is_moved = kinds.reshape(shape), term.factors > 0
        shifts = loc + scale * np.array([standard.median for standard in standards])[kinds]
        medians = medians + shifts * term.factors
        scales = np.where(is_moved, scale * term.factors, scales)
        kinds = np.where(is_moved, kinds, len(standards))
        name = f"{term.name}'s {term.sampler.dist.name} distribution"
    parts = (medians, np.broadcast_to(gaussian.var, shape), scales, kinds)
    return [
        NoisyColumn(m, v, s, k, [*standards, _NO_NOISE], name)
        for m, v, s, k in zip(*(part.T for part in parts), strict=True)
    ]
