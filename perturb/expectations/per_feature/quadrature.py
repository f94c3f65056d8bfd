"""The mean of any function of one feature's values in one or two rows, under Gaussian noise.

The integral runs along the noise in the rows' difference, by Gauss–Legendre panels that meet at
every kink. A function that is not of the difference alone also needs the rest of the noise, which
a Gauss–Hermite rule averages. Rules grow until two agree, and their difference is the error.

A smooth function at many pairs of rows is integrated a hundred times as fast on nodes that they
share. If each side's rows are averaged by weights W, the means are W H Wᵀ, with H the function at
each pair of nodes. W is the trapezoid rule, which converges geometrically under a Gaussian.
"""

from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
from scipy.linalg import block_diag
from scipy.special import roots_hermitenorm, roots_legendre

from perturb._checks import Array
from perturb.expectations.memory import tile_entries
from perturb.expectations.per_feature.algebra import Form, Monomial, evaluate

_PANEL_NODES = (20, 30, 45, 68, 100, 160, 256, 512, 1024, 2048)
_CROSS_NODES = (5, 10, 18, 32, 56, 100, 180)
_REACH = 7  # standard deviations, and one more with each rule, so that a heavy tail shows
_MAX_ERROR = 0.01  # as a share of the function's size
_STRETCHES = 3
_MIN_DRIFT = 4e-9  # of a function's size: less leaves under seven digits
_ROUNDING, _TOLERANCE = 8 * np.finfo(float).eps, 1e-7
# The lattice's, in standard deviations. None is a multiple of the next, so two share no alias.
_STEPS = (0.71, 0.53, 0.37, 0.23, 0.13, 0.07)
_MAX_SPAN = 200  # standard deviations: a row with less noise has nodes of its own
_MIN_ENTRIES, _MAX_NODES_AN_ENTRY, _MAX_NODES = 256, 1000, 1 << 23


@dataclass(frozen=True)
class _Integrand:
    """At each of some entries, every form is centre + along · z + across · w."""

    monomial: Monomial
    forms: list[Form]
    table: Array  # (forms, 3, entries)
    breaks: list[int]  # the forms at whose zeros panels meet

    def __getitem__(self, entries: Array) -> "_Integrand":
        return replace(self, table=self.table[..., entries])

    def stretched(self, factors: Array) -> "_Integrand":
        """The same under noise that is so many times as large."""
        return replace(self, table=self.table * [np.ones_like(factors), factors, factors])

    def __call__(self, z: Any, w: Any) -> Array:
        """Its values, shape (entries, nodes of w, nodes of z)."""

        def at(form: Form) -> Array:
            centre, along, across = self.table[self.forms.index(form), ..., None, None]
            return centre + across * w + along * z

        return evaluate(self.monomial, at)

    def size(self, clean: Array, spread: Array) -> Array:
        """What its rounding is relative to: its value, and its slope times its arguments."""
        noise = np.hypot(self.table[:, 1], self.table[:, 2])
        ratios = np.abs(self.table[:, 0]) / np.where(noise > 0, noise, np.inf)
        return np.abs(clean) + spread * (1 + ratios.max(axis=0))

    def rule(self, clean: Array, nodes: int, cross: int, reach: float) -> list[Array]:
        """The mean change from `clean`, the mean size of that change, and what may be missed."""
        (t, shares), (w, heights) = _legendre(nodes), _hermite(cross)
        centre, along, across = np.moveaxis(self.table[self.breaks], (1, 0), (0, 2))[:, :, None]
        zeros = -(centre + across * w[:, None]) / along
        zeros = np.sort(np.where(np.abs(zeros) < reach, zeros, 0), axis=-1)
        edges = np.pad(zeros, ((0, 0), (0, 0), (1, 1)), constant_values=(-reach, reach))
        halves = np.diff(edges)[..., None] / 2
        z = edges[..., :-1, None] + halves * (t + 1)
        weights = halves * shares * heights[:, None, None] * np.exp(-z * z / 2)
        values = self(z.reshape(len(clean), cross, -1), w[:, None]).reshape(z.shape)
        weights /= weights.sum(axis=(1, 2, 3), keepdims=True)
        changes = weights * (values - clean[:, None, None, None])
        # A narrow peak where panels meet stands out from the nodes on both sides of it.
        sides, at_breaks = (values[..., :-1, :-3:-1], values[..., 1:, :2]), self(zeros, w[:, None])
        unseen = np.minimum(*(abs(at_breaks - v[..., 0]) - abs(np.diff(v)[..., 0]) for v in sides))
        missed = np.fmax(unseen, 0) * (weights[..., :-1, -1] + weights[..., 1:, 0])
        return [p.reshape(len(clean), -1).sum(axis=1) for p in (changes, abs(changes), missed)]

    def cross_nodes(self) -> tuple[int, ...]:
        """Those of each rule. They are exact if only a polynomial depends on w."""
        crossed = {form for form, rows in zip(self.forms, self.table, strict=True) if rows[2].any()}
        parts = [(b.kind, n) for b, n in self.monomial.items() if crossed.intersection(b.forms)]
        if any(kind != "power" for kind, _ in parts):
            return _CROSS_NODES
        return (sum(power for _, power in parts) // 2 + 1,) * len(_PANEL_NODES)


_legendre, _hermite = cache(roots_legendre), cache(roots_hermitenorm)


@np.errstate(all="ignore")
def integrate(monomial: Monomial, centres: list[Array], variances: list[Array]) -> list[Array]:
    """The clean value of a product of factors, its drift, and the error of that."""
    if shared := _on_lattice(monomial, centres, variances):
        return shared
    first, *rest = monomial.rows
    A, B = variances[first], variances[rest[0]] if rest else 0.0
    unit = np.sqrt(np.where(A + B > 0, A + B, 1))

    def parts(form: Form) -> list[Any]:
        a, b = form.weights[first], form.weights[rest[0]] if rest else 0.0
        return [form.at(centres), (a * A - b * B) / unit, (a + b) * np.sqrt(A) * np.sqrt(B) / unit]

    rough = {f: None for base in monomial if base.kind != "power" for f in base.forms + base.kinks}
    forms = list(rough | {form: None for base in monomial for form in base.forms})
    table = np.array(np.broadcast_arrays(*(part for form in forms for part in parts(form))))
    shape, table = table.shape[1:], table.reshape(len(forms), 3, -1)
    integrand = _Integrand(monomial, forms, table, list(range(len(rough))))

    clean = integrand(0.0, 0.0).ravel()
    drift, error = np.zeros_like(clean), np.zeros(len(clean))
    noisy = np.flatnonzero(table[:, 1:].any(axis=(0, 1)))
    drift[noisy], error[noisy], spread = _refine(integrand[noisy], clean[noisy])
    if not (np.isfinite(clean).all() and np.isfinite(drift).all()):
        raise ValueError(
            "the kernel overflows or is undefined at values that the rows or their noise "
            "reach: lower the noise, or use a kernel that is real and finite everywhere"
        )
    size = integrand[noisy].size(clean[noisy], spread)
    if (error[noisy] > _MAX_ERROR * size.max(initial=0)).any():
        raise ValueError(
            f"a moment of the kernel cannot be found to {_MAX_ERROR:.0%}: it has a pole, or "
            "oscillates or grows too fast, within the noise's reach. Lower the noise"
        )
    # A function that is flat at these rows has no drift to recover.
    is_flat = (spread == 0) & table[:, 0, noisy].any(axis=0)
    small = noisy[(_drift_share(drift[noisy], spread, size) < _MIN_DRIFT) & ~is_flat]
    if small.size:
        better = _small_noise_drift(integrand[small], clean[small])
        # Within the direct value's error, it can do no harm.
        drift[small] = np.where(abs(better - drift[small]) <= error[small], better, drift[small])
    return [part.reshape(shape) for part in (clean, drift, error)]


def _refine(integrand: _Integrand, clean: Array) -> tuple[Array, Array, Array]:
    """The drift, its error and the spread, from rules that grow for each entry until two agree."""
    drift, (error, spread, missed) = np.full_like(clean, np.inf), np.zeros((3, len(clean)))
    active = np.arange(len(clean))
    for level, (nodes, cross) in enumerate(
        zip(_PANEL_NODES, integrand.cross_nodes(), strict=False)
    ):
        previous = drift[active]
        step = tile_entries(nodes * cross * (len(integrand.breaks) + 1))
        for part in np.split(active, range(step, len(active), step)) if active.size else ():
            drift[part], spread[part], missed[part] = integrand[part].rule(
                clean[part], nodes, cross, _REACH + level
            )
        size = integrand[active].size(clean[active], spread[active])
        change = np.abs(drift[active] - previous) + missed[active]
        error[active] = change + _ROUNDING * size
        # A variance takes this drift times the function's value, so the tolerance is a variance's.
        scale = spread[active] ** 2 / (np.abs(clean[active]) + spread[active])
        # The tolerance is eased as rules grow, which bounds the cost of a rough function.
        tolerance = _TOLERANCE * (nodes / _PANEL_NODES[1]) ** 1.5 * np.nan_to_num(scale)
        active = active[change > tolerance + _ROUNDING * size]
    return drift, error, spread


def _drift_share(drift: Array, spread: Array, size: Array) -> Array:
    """The drift of the function, or of its square if that is larger, as a share of its size."""
    return np.maximum(np.abs(drift) / size, (spread / size) ** 2)


def _small_noise_drift(integrand: _Integrand, clean: Array) -> Array:
    """A drift is proportional to a small variance, so it is found where it outgrows rounding."""
    factors, probes = np.ones(len(clean)), np.array([-1.0, 1.0])
    for _ in range(_STRETCHES):
        stretched = integrand.stretched(factors)
        changes = (stretched(probes, probes[:, None]) - clean[:, None, None]).reshape(-1, 4)
        spread = np.abs(changes).mean(axis=1)
        share = _drift_share(changes.mean(axis=1), spread, stretched.size(clean, spread))
        factors *= np.sqrt(np.fmax(_MIN_DRIFT / np.maximum(share, _ROUNDING), 1))
    return _refine(integrand.stretched(factors), clean)[0] / factors**2


def _on_lattice(monomial: Monomial, centres: list[Array], variances: list[Array]) -> list[Array]:
    """The same for a smooth function of two rows, or nothing unless two rules agree."""
    rows, clean = monomial.rows, evaluate(monomial, partial(Form.at, values=centres))
    is_smooth = not any(b.kinks or b.kind in ("abs", "exp_abs") for b in monomial)
    # Nodes are sure to meet a peak only at x = y.
    is_shifted = any(f.offset for base in monomial for f in base.forms)
    if len(rows) != 2 or not is_smooth or is_shifted or np.size(clean) < _MIN_ENTRIES:
        return []
    sides = [np.broadcast_arrays(np.ravel(centres[r]), np.sqrt(variances[r]).ravel()) for r in rows]
    origin = sides[1][0][0]  # a node on a row of the other side shows a peak that is too narrow
    previous = np.inf
    for level in range(len(_STEPS)):
        (x, left), (y, right) = (_lattice(values, std, origin, level) for values, std in sides)
        if len(x) * len(y) > min(_MAX_NODES_AN_ENTRY * clean.size, _MAX_NODES):
            return []
        values = evaluate(monomial, partial(Form.at, values=[x[:, None], y, y]))
        mean, square = (
            (left @ part @ right.T).reshape(clean.shape) for part in (values, np.abs(values) ** 2)
        )
        change, previous, size = np.abs(mean - previous), mean, np.sqrt(square)
        variance = square - np.abs(mean) ** 2
        if not (np.isfinite(square).all() and variance.max() > _MIN_DRIFT * square.max()):
            return []
        rounding = 4 * _ROUNDING * size.max()
        if (change * size <= _TOLERANCE * variance.clip(0) + rounding * size).all():
            is_noisy = (variances[rows[0]] + variances[rows[1]]) > 0
            return [clean, is_noisy * (mean - clean), is_noisy * (change + rounding)]
    return []


def _lattice(values: Array, std: Array, origin: float, level: int) -> tuple[Array, Array]:
    """Nodes, and each row's weights on them."""
    is_wide = std * _MAX_SPAN > max(np.ptp(values), std.max())
    weights, nodes = [], []
    if is_wide.any():
        means, stds = values[is_wide, None], std[is_wide, None]
        step, reach = _STEPS[level] * stds.min(), (_REACH + 1 + level) * stds
        ends = (np.array([(means - reach).min(), (means + reach).max()]) - origin) / step
        nodes.append(origin + step * np.arange(np.floor(ends[0]), ends[1] + 1))
        weights.append(np.exp(-(((nodes[0] - means) / stds) ** 2) / 2))
    z, shares = _hermite(4 + 2 * level if std[~is_wide].any() else 1)
    nodes.append((values[~is_wide, None] + std[~is_wide, None] * z).ravel())
    weights.append(np.kron(np.eye((~is_wide).sum()), shares))
    by_row = block_diag(*weights)[np.argsort(np.argsort(~is_wide, kind="stable"))]
    return np.concatenate(nodes), by_row / by_row.sum(axis=1, keepdims=True)
