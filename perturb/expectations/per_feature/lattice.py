"""The means of a smooth function of one feature at all pairs of rows, on nodes that they share.

If each side's rows are averaged by weights W on common nodes, the means are W H Wᵀ, where H holds
the function at each pair of nodes. That is a hundred times as fast as a rule for each pair. The
weights are those of the trapezoid rule, which converges geometrically under a Gaussian density.
"""

from functools import partial

import numpy as np
from scipy.linalg import block_diag
from scipy.special import roots_hermitenorm

from perturb._checks import Array
from perturb.expectations.per_feature.algebra import Form, Monomial, evaluate
from perturb.expectations.per_feature.feature import Estimate

MIN_DRIFT = 4e-9  # of a function's size: less leaves under seven digits
ROUNDING = 8 * np.finfo(float).eps
TOLERANCE = 1e-7
# In standard deviations. No step is a multiple of the next, so two rules share no alias.
_STEPS = (0.71, 0.53, 0.37, 0.23, 0.13, 0.07)
_REACH = 8  # standard deviations, and one more with each rule, so that a heavy tail shows
_MAX_SPAN = 200  # standard deviations: a row with less noise has nodes of its own
_MIN_ENTRIES, _MAX_NODES_AN_ENTRY, _MAX_NODES = 256, 1000, 1 << 23


def integrate_on_lattice(
    monomial: Monomial, clean: Array, centres: list[Array], variances: list[Array]
) -> Estimate | None:
    """Of a product of factors in two rows, or None unless two rules agree at every pair."""
    rows = sorted(set().union(*(base.rows for base in monomial)))
    is_smooth = not any(b.kinks or b.kind in ("abs", "exp_abs") for b in monomial)
    # Nodes are sure to meet a peak only at x = y, and know nothing of a row's clean value.
    is_shifted = any(f.is_centred or f.offset for base in monomial for f in base.forms)
    if len(rows) != 2 or not is_smooth or is_shifted or np.size(clean) < _MIN_ENTRIES:
        return None
    sides = [np.broadcast_arrays(np.ravel(centres[r]), np.sqrt(variances[r]).ravel()) for r in rows]
    origin = sides[1][0][0]  # a node on a row of the other side shows a peak that is too narrow
    previous = np.inf
    for level in range(len(_STEPS)):
        (x, left), (y, right) = (_rule(values, std, origin, level) for values, std in sides)
        if len(x) * len(y) > min(_MAX_NODES_AN_ENTRY * clean.size, _MAX_NODES):
            return None
        values = evaluate(monomial, partial(Form.at, values=[x[:, None], y, y]))
        mean, square = (
            (left @ part @ right.T).reshape(clean.shape) for part in (values, np.abs(values) ** 2)
        )
        change, previous, size = np.abs(mean - previous), mean, np.sqrt(square)
        variance = square - np.abs(mean) ** 2
        if not (np.isfinite(square).all() and variance.max() > MIN_DRIFT * square.max()):
            return None
        rounding = 4 * ROUNDING * size.max()
        if (change * size <= TOLERANCE * variance.clip(0) + rounding * size).all():
            is_noisy = (variances[rows[0]] + variances[rows[1]]) > 0
            mean = np.where(is_noisy, mean, clean)
            return Estimate(clean, mean, mean - clean, is_noisy * (change + rounding))
    return None


def _rule(values: Array, std: Array, origin: float, level: int) -> tuple[Array, Array]:
    """Nodes, and each row's weights on them."""
    is_wide = std * _MAX_SPAN > max(np.ptp(values), std.max())
    weights, nodes = [], []
    if is_wide.any():
        means, stds = values[is_wide, None], std[is_wide, None]
        step, reach = _STEPS[level] * stds.min(), (_REACH + level) * stds
        ends = (np.array([(means - reach).min(), (means + reach).max()]) - origin) / step
        nodes.append(origin + step * np.arange(np.floor(ends[0]), ends[1] + 1))
        weights.append(np.exp(-(((nodes[0] - means) / stds) ** 2) / 2))
    z, shares = roots_hermitenorm(4 + 2 * level if std[~is_wide].any() else 1)
    nodes.append((values[~is_wide, None] + std[~is_wide, None] * z).ravel())
    weights.append(np.kron(np.eye((~is_wide).sum()), shares))
    by_row = block_diag(*weights)[np.argsort(np.argsort(~is_wide, kind="stable"))]
    return np.concatenate(nodes), by_row / by_row.sum(axis=1, keepdims=True)
