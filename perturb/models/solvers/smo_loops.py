"""Sequential minimal optimisation, compiled by numba when this module is imported.

The duals of `SVC` and `SVR` are both

    minimise βᵀKβ/2 − yᵀβ + ε Σ|β_i|  subject to  Σβ_i = 0,  lowest_i ≤ β_i ≤ highest_i.

With the residuals g = y − Kβ, raising β_i gains g_i ∓ ε and lowering it costs g_i ± ε. Each step
raises the β that gains most, and lowers the one that then gains most to second order (Fan, Chen
and Lin, JMLR 6, 2005). It stops by libsvm's rule: when the largest gain exceeds the least cost by
less than the tolerance.

Like libsvm it holds K in single precision, and makes a row only when a step needs it. Unlike
libsvm's, its loops have no branches, so they vectorise: a bound is an infinite gain or cost, and a
maximum is taken over the floats' bits as integers.
"""

from typing import NamedTuple

import numpy as np

from perturb._checks import Array
from perturb.models.solvers.compilation import compiled, inner

_MIN_CURVATURE = np.float32(1e-12)  # libsvm's, for equal rows and indefinite matrices
_NEGLIGIBLE = np.float32(1e-26)  # smaller entries lead to subnormals, which processors crawl on
_MAX_EXPONENT = np.float32(60)  # for the same reason
_STEPS_BETWEEN_RENEWALS = 20_000  # of the running residuals, which gather rounding
_FLAT_RANGE = 5  # tolerances that the intercept can move at no cost, if it is not unique


# Rows of the kernel matrix


@inner
def _exp_minus(x: np.float32) -> np.float32:
    """exp(−x) = 2^k exp(r), with |r| ≤ ln(2)/2. The library's exp would not vectorise."""
    x = x if x < _MAX_EXPONENT else _MAX_EXPONENT
    k = np.rint(x * np.float32(-1.442695))
    r = (k * np.float32(-0.693359375) - x) + k * np.float32(2.1219444e-4)  # ln 2, in two parts
    series = np.float32(1 / 720) + r * np.float32(1 / 5040)
    series = np.float32(1 / 24) + r * (np.float32(1 / 120) + r * series)
    series = np.float32(1 / 2) + r * (np.float32(1 / 6) + r * series)
    series = np.float32(1) + r * (np.float32(1) + r * series)
    return series * np.int32((np.int32(k) + 127) << 23).view(np.float32)


@inner
def _rbf_row(x: Array, columns: Array, out: Array) -> None:
    """exp(−|x − z|²) for each column z of `columns`, shape (d, n)."""
    d, n = columns.shape
    for k in range(n):
        out[k] = 0
    for f in range(0, d - 3, 4):  # four features a pass, to read and write `out` less often
        x0, x1, x2, x3 = x[f], x[f + 1], x[f + 2], x[f + 3]
        z0, z1, z2, z3 = columns[f], columns[f + 1], columns[f + 2], columns[f + 3]
        for k in range(n):
            a, b, c, e = z0[k] - x0, z1[k] - x1, z2[k] - x2, z3[k] - x3
            out[k] += a * a + b * b + c * c + e * e
    for f in range(d - d % 4, d):
        x0, z0 = x[f], columns[f]
        for k in range(n):
            out[k] += (z0[k] - x0) * (z0[k] - x0)
    for k in range(n):
        out[k] = _exp_minus(out[k])


@compiled("void(f4[:, ::1], f4[:, ::1], f8[:, ::1], f8[:, ::1])")
def add_rbf_sums(points: Array, columns: Array, coefficients: Array, sums: Array) -> None:
    """Add Σ_j c_j exp(−|x_j − z|²) to `sums`, shape (outputs, n), for each column z."""
    row = np.empty(columns.shape[1], np.float32)
    for j in range(len(points)):
        _rbf_row(points[j], columns, row)
        for output in range(len(sums)):
            coefficient, total = coefficients[j, output], sums[output]
            if coefficient != 0:
                for k in range(len(row)):
                    total[k] += coefficient * row[k]


class _KernelRows(NamedTuple):
    """The rows of one problem's matrix. When the slots are full, the oldest row gives way."""

    source: Array  # a larger Gram matrix, or the points of an RBF kernel with a gamma of 1
    members: Array  # (n,): this problem's rows of the source
    columns: Array  # (d, n): those points, or no features for a Gram matrix
    slots: Array  # (slots, n)
    slot_of: Array  # (n,): −1 for a row that is not held
    owners: Array  # (slots + 1,): each slot's row, and last the slot that was filled last


@inner
def _load_row(rows: _KernelRows, i: int, keep: int) -> int:
    """Make row i, in any slot but `keep`, and return the slot."""
    count = len(rows.slots)
    slot = (rows.owners[count] + 1) % count
    if slot == keep:
        slot = (slot + 1) % count
    if rows.owners[slot] >= 0:
        rows.slot_of[rows.owners[slot]] = -1
    rows.owners[slot], rows.owners[count], rows.slot_of[i] = i, slot, slot
    line, out = rows.source[rows.members[i]], rows.slots[slot]
    if len(rows.columns):
        _rbf_row(line, rows.columns, out)
    else:
        members = rows.members
        for k in range(len(out)):
            entry = line[np.uintp(members[k])]
            out[k] = entry if abs(entry) > _NEGLIGIBLE else np.float32(0)
    return slot


# The passes of one step


@inner
def _ordered(x: np.float32) -> np.int32:
    """An integer that sorts as x does."""
    bits = np.float32(x).view(np.int32)
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@inner
def _place_of(values: Array, key: np.int32) -> int:
    bits = np.int32(key ^ ((key >> 31) & 0x7FFFFFFF))
    place = np.int32(0)
    for k in range(len(values)):
        place = max(place, np.int32(k if np.float32(values[k]).view(np.int32) == bits else 0))
    return int(place)


@inner
def _update(gains: Array, costs: Array, step: np.float32, row_i: Array, row_j: Array) -> int:
    """Take step · (K_i − K_j) off the residuals, and return the place of the largest gain."""
    largest = np.int32(-(2**31))
    for k in range(len(gains)):
        change = step * (row_i[k] - row_j[k])
        gain = gains[k] - change
        gains[k], costs[k] = gain, costs[k] - change
        largest = max(largest, _ordered(gain))
    return _place_of(gains, largest)


@inner
def _partner(
    gain: np.float32, costs: Array, row: Array, own: np.float32, diagonal: Array, low_bits: np.int32
) -> tuple[int, np.float32]:
    """The j with the largest (gain − cost_j)² / curvature, and the largest gain − cost_j.

    The choice needs few digits, so j rides in the low bits of the value that is maximised.
    """
    best, widest = np.int32(0), np.int32(0)
    for k in range(len(costs)):
        gap = gain - costs[k]
        gap = gap if gap > 0 else np.float32(0)
        curvature = own + diagonal[k] - (row[k] + row[k])
        curvature = curvature if curvature > _MIN_CURVATURE else _MIN_CURVATURE
        bits = np.float32(gap * gap / curvature).view(np.int32)
        best = max(best, np.int32((bits & ~low_bits) | k))
        widest = max(widest, np.float32(gap).view(np.int32))
    return int(best & low_bits), np.int32(widest).view(np.float32)


@inner
def _slopes(
    residual: float, beta: float, lowest: float, highest: float, epsilon: float
) -> tuple[float, float]:
    """What raising β gains, and what lowering it costs."""
    gain = residual + epsilon if beta < 0 else residual - epsilon
    cost = residual - epsilon if beta > 0 else residual + epsilon
    return gain if beta < highest else -np.inf, cost if beta > lowest else np.inf


# The solver


@inner
def _take_steps(
    rows: _KernelRows,
    diagonal: Array,
    beta: Array,
    bounds: Array,
    epsilon: float,
    gains: Array,
    costs: Array,
    tolerance: float,
    most: int,
) -> int:
    """Improve β until the running residuals meet the rule, and return how many steps it took."""
    slots, slot_of = rows.slots, rows.slot_of
    low_bits = np.int32(1)
    while low_bits < len(beta):
        low_bits = np.int32(2 * low_bits + 1)
    i = _update(gains, costs, np.float32(0), diagonal, diagonal)
    for taken in range(most):
        slot = slot_of[i] if slot_of[i] >= 0 else _load_row(rows, i, np.intp(-1))
        row_i = slots[slot]
        j, widest = _partner(gains[i], costs, row_i, diagonal[i], diagonal, low_bits)
        if widest < tolerance and taken:
            return taken
        if not gains[i] > costs[j]:  # every quotient underflowed
            for k in range(len(beta)):
                j = k if costs[k] < costs[j] else j
        row_j = slots[slot_of[j] if slot_of[j] >= 0 else _load_row(rows, j, slot)]

        # A step stops at 0 too, where the slope of |β| changes.
        top = 0.0 if beta[i] < 0 else bounds[1, i]
        bottom = 0.0 if beta[j] > 0 else bounds[0, j]
        residual_i = gains[i] + (-epsilon if beta[i] < 0 else epsilon)
        residual_j = costs[j] + (epsilon if beta[j] > 0 else -epsilon)
        curvature = np.float64(diagonal[i]) + diagonal[j] - 2.0 * row_i[j]
        step = (np.float64(gains[i]) - costs[j]) / max(curvature, np.float64(_MIN_CURVATURE))
        step = min(step, top - beta[i], beta[j] - bottom)
        beta[i] = top if step == top - beta[i] else beta[i] + step
        beta[j] = bottom if step == beta[j] - bottom else beta[j] - step
        gains[i], costs[i] = _slopes(residual_i, beta[i], bounds[0, i], bounds[1, i], epsilon)
        gains[j], costs[j] = _slopes(residual_j, beta[j], bounds[0, j], bounds[1, j], epsilon)
        i = _update(gains, costs, np.float32(step), row_i, row_j)
    return most


@inner
def _is_flat(residuals: Array, intercept: float, bounds: Array, epsilon: float) -> bool:
    """Whether the loss has no slope in the intercept, at this value of it."""
    slope = size = 0.0
    for k in range(len(residuals)):
        excess = residuals[k] - intercept
        slope += bounds[1, k] * (excess > epsilon) + bounds[0, k] * (excess < -epsilon)
        size += bounds[1, k] - bounds[0, k]
    return abs(slope) <= 1e-12 * size


@compiled("Tuple((f8, intp, b1, b1))(f4[:, ::1], b1, intp[::1], f8[::1], f8[:, ::1], f8, f8, intp, f4[::1], f8[::1])")  # noqa: E501 # fmt: skip
def solve(
    source: Array,
    is_gram: bool,
    members: Array,
    y: Array,
    bounds: Array,
    epsilon: float,
    tolerance: float,
    max_steps: int,
    memory: Array,
    beta: Array,
) -> tuple[float, int, bool, bool]:
    """Solve the problem on some rows, in place, from the feasible `beta`.

    `source` is a Gram matrix, or else the points of the kernel exp(−|x − z|²), and `members` picks
    its rows. `bounds`, shape (2, n), holds each β's lowest and highest. `memory` has room for at
    least two rows of K. Returns the intercept, the steps, whether they reached the stopping rule,
    and whether the intercept is unique.
    """
    n = len(members)
    columns = np.empty((0 if is_gram else source.shape[1], n), np.float32)
    diagonal = np.empty(n, np.float32)
    count = min(len(memory) // n, n)
    slot_of, owners = np.empty(n, np.intp), np.empty(count + 1, np.intp)
    for k in range(n):
        diagonal[k], slot_of[k] = source[members[k], members[k]] if is_gram else 1, -1
        for f in range(len(columns)):
            columns[f, k] = source[members[k], f]
    for k in range(count + 1):
        owners[k] = -1
    slots = memory[: count * n].reshape(count, n)
    rows = _KernelRows(source, members, columns, slots, slot_of, owners)

    residuals, gains, costs = np.empty(n), np.empty(n, np.float32), np.empty(n, np.float32)
    steps = np.intp(0)
    while True:
        # The rule is judged on residuals made afresh, in double precision.
        for k in range(n):
            residuals[k] = y[k]
        for i in range(n):
            if beta[i] != 0:
                row = slots[slot_of[i] if slot_of[i] >= 0 else _load_row(rows, i, np.intp(-1))]
                weight = beta[i]
                for k in range(n):
                    residuals[k] -= weight * row[k]
        largest, least, free_sum, free = -np.inf, np.inf, 0.0, 0
        for k in range(n):
            gain, cost = _slopes(residuals[k], beta[k], bounds[0, k], bounds[1, k], epsilon)
            largest, least = max(largest, gain), min(least, cost)
            if beta[k] != 0 and gain == cost:
                free_sum, free = free_sum + gain, free + 1
        intercept = free_sum / free if free else (largest + least) / 2
        converged = largest - least < tolerance
        if converged or steps >= max_steps:
            break
        for k in range(n):  # the deciding residuals are near the intercept, so it is taken off
            gains[k], costs[k] = _slopes(
                residuals[k] - intercept, beta[k], bounds[0, k], bounds[1, k], epsilon
            )
        most = min(max_steps - steps, _STEPS_BETWEEN_RENEWALS)
        steps += _take_steps(rows, diagonal, beta, bounds, epsilon, gains, costs, tolerance, most)

    reach = _FLAT_RANGE * tolerance
    is_flat = _is_flat(residuals, intercept - reach, bounds, epsilon) or _is_flat(
        residuals, intercept + reach, bounds, epsilon
    )
    return intercept, int(steps), converged, not is_flat
