"""Proofs that a row keeps its label over a whole ball.

derivations/flip_radius.md derives them. Each covers every point of its ball, so the search over
radii only chooses which ball to prove.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy.special import gammainc

from perturb._checks import Array
from perturb.kernels.base import Kernel, expectations_of
from perturb.kernels.laplacian import Laplacian
from perturb.kernels.matern import Matern
from perturb.kernels.polynomial import Polynomial
from perturb.kernels.rational_quadratic import RationalQuadratic
from perturb.kernels.rbf import RBF, is_plain_rbf
from perturb.models.machine import KernelMachine
from perturb.sensitivity.fitted import EPS, FittedClassifier, Neighbourhood

Proof: TypeAlias = Callable[[float], bool]  # whether the ball of this radius is proved safe
# A proof allows for a rounding of `blur` in the features, and of `slack` in the score.

MAX_SQUARED_REACH = 100.0  # in kernel widths: no expansion holds so far, and exp would overflow
MAX_HALVINGS = 40
BISECTIONS = 7  # which leave under 1% of the provable radius unproved
REWEIGHTINGS = 3  # of the ellipsoid round a box, at each radius
# Relative, for each feature, in a value of any of the kernels below, Bessel functions included.
KERNEL_ERROR = 1e-11
_GRID = np.linspace(0, 1, 65)


class Prover:
    """Proves a radius for each pair of classes that bears on the label, and takes the least."""

    def __init__(self, model: FittedClassifier) -> None:
        self.method = "none"
        self._bounds: list[RBFExpansion | NormBound] = []
        machine, kinds = model.machine, (RBFExpansion, NormBound)
        if machine.support is None:
            self.method = "hyperplanes" if model.has_votes else "exact"
        elif kind := next((kind for kind in kinds if kind.takes(model.kernel)), None):
            self.method = kind.method
            for duals, b in zip(machine.coefficients.T, machine.intercepts, strict=True):
                used = duals != 0
                self._bounds.append(kind(model.kernel, machine.support[used], duals[used], b))

    def radius(self, near: Neighbourhood, upper: float) -> float:
        """A radius, up to `upper`, within which the label cannot change."""
        model, pairs, margins = near.model, near.pairs, near.signs * near.scores[near.pairs]
        # Where scores break a tied vote, the label can change though no score changes its sign.
        if self.method == "none" or (model.breaks_ties and not near.is_unanimous):
            return 0.0
        if model.is_linear:
            gradients = near.slopes @ model.machine.coefficients[:, pairs]
            slopes = np.linalg.norm(gradients, 2 if near.norm == 2 else 1, axis=0)
            pairs, margins, slopes = (each[slopes > 0] for each in (pairs, margins, slopes))
            reach = np.abs(margins / slopes).min() if pairs.size else 0.0
            slack = model.rounding(np.abs(near.row) + reach * near.scale)[1][pairs]
            return float(((margins - 2 * slack) / slopes).clip(0, reach).min(initial=np.inf))
        radius = min(upper, near.farthest)
        blur, slack = model.rounding(np.abs(near.row) + radius * near.scale)
        for place in np.argsort(margins):
            pair, sign = pairs[place], near.signs[place]
            proof = self._bounds[pair].proof(near, sign, 2 * blur, 2 * slack[pair])
            radius = _largest_radius(proof, radius) if radius else 0.0
        return radius


def _largest_radius(is_safe: Proof, limit: float) -> float:
    """The largest radius up to `limit` that bisection proves safe, or 0."""
    low = next((r for r in limit / 2.0 ** np.arange(MAX_HALVINGS) if is_safe(r)), 0.0)
    high = 2 * low
    for _ in range(BISECTIONS if 0 < low < limit else 0):
        middle = (low + high) / 2
        low, high = (middle, high) if is_safe(middle) else (low, middle)
    return float(low)


def _weighted_sums(kernel: Kernel, support: Array, columns: Array) -> Array:
    """``K @ columns`` for the support vectors' Gram matrix, which is never held whole."""
    gram = expectations_of(kernel).value
    return KernelMachine(columns, np.zeros(1), True, support=support, gram=gram).scores(support)


class NormBound:
    """|f(z + w) − f(z)| ≤ ‖f‖ ‖φ(z + w) − φ(z)‖, by Cauchy–Schwarz in the feature space."""

    method = "norm"

    def __init__(self, kernel: Kernel, support: Array, duals: Array, intercept: float) -> None:
        self.kernel, self.gram = kernel, expectations_of(kernel).value
        self.support, self.duals, self.intercept = support, duals, intercept
        self.largest = max(self.gram(row, row).item() for row in support[:, None])
        self.error = KERNEL_ERROR * support.shape[1]
        square = duals @ _weighted_sums(kernel, support, duals[:, None])[:, 0]
        self.norm = np.sqrt(square + self.error * self.largest * np.abs(duals).sum() ** 2)

    @staticmethod
    def takes(kernel: Kernel) -> bool:
        """Whether it is positive semidefinite, and the w that moves φ farthest is known."""
        if type(kernel) is Polynomial:
            return kernel.coef0 >= 0
        has_one_width = not any(np.ndim(value) for value in kernel.get_params().values())
        return type(kernel) in (RBF, Laplacian, Matern, RationalQuadratic) and has_one_width

    def proof(self, ball: Neighbourhood, sign: float, blur: float, slack: float) -> Proof:
        z = ball.centre
        score = sign * (self.gram(z[None], self.support)[0] @ self.duals + self.intercept)
        # φ moves farthest along z for a polynomial, and along a diagonal for the Laplacian.
        direction = z if type(self.kernel) is Polynomial and z.any() else np.ones(len(z))
        direction = direction / np.linalg.norm(direction)
        blur += EPS * float(np.linalg.norm(z))  # adding a step to z can round it down

        def is_safe(radius: float) -> bool:
            ends = np.stack([z, z + (radius * ball.stretch + blur) * direction])
            (start, between), (_, end) = self.gram(ends, ends)
            distance = np.sqrt(start - 2 * between + end + 4 * self.error * end)
            errors = self.error * np.abs(self.duals).sum() * np.sqrt(self.largest * end)
            return bool(score - self.norm * distance > slack + 2 * errors)

        return is_safe


class RBFExpansion:
    """The score b + Σ a_i exp(−|z − z_i|²/2), in coordinates whose unit is the kernel's width.

    With v_i = z_i − z, c_i = a_i exp(−|v_i|²/2) and s = |w|², the score at z + w is

        b + exp(−s/2) (c₀ + c₁·w + wᵀC₂w/2 + rest),    rest² ≤ wᵀMw (eˢ − 1 − s)/9.
    """

    method = "expansion"
    takes = staticmethod(is_plain_rbf)

    def __init__(self, kernel: RBF, support: Array, duals: Array, intercept: float) -> None:
        self.unit, self.origin = float(np.sqrt(2 * np.asarray(kernel.gamma))), support.mean(axis=0)
        self.points = (support - self.origin) * self.unit
        self.duals, self.intercept = duals, intercept
        self.extent = np.linalg.norm(self.points, axis=1).max()
        # Σ_j a_i a_j K_ij, and the same with z_j: all that M needs of the Gram matrix.
        columns = duals[:, None] * np.column_stack([np.ones(len(duals)), self.points])
        weighted = duals[:, None] * _weighted_sums(kernel, support, columns)
        self.sums, self.first_moments = weighted[:, 0], weighted[:, 1:]

    def proof(self, ball: Neighbourhood, sign: float, blur: float, slack: float) -> Proof:
        z = (ball.centre - self.origin) * self.unit
        V, a, total = self.points - z, sign * self.duals, np.abs(self.duals).sum()
        lengths = np.linalg.norm(V, axis=1)
        c = a * np.exp(-(lengths**2) / 2)
        c1, C2 = c @ V, V.T @ (c[:, None] * V)
        M = V.T @ (self.first_moments - np.outer(self.sums, z)) - np.outer(c1, c1) - C2 @ C2
        # M is a difference of large terms, and a kernel value's exponent one too.
        error = 4 * EPS * (len(V) + len(z) * (1 + self.extent**2))
        size = (total * (self.extent + np.linalg.norm(z) + 1)) ** 2
        M = (M + M.T) / 2 + error * size * np.eye(len(z))
        # A term's slope is under 1, which bounds what the features' rounding does.
        b = sign * self.intercept - slack - total * (error + blur * self.unit)
        B = ball.slopes * self.unit
        quadratic = _Quadratic(b, c.sum(), B @ c1, B @ C2 @ B.T, B @ M @ B.T, B @ B.T, ball.norm)

        def is_safe(radius: float) -> bool:
            reach = radius * ball.stretch * self.unit
            # Each term at its own worst. This serves where few support vectors are near.
            worst = np.where(a > 0, lengths + reach, (lengths - reach).clip(0))
            if b + a @ np.exp(-(worst**2) / 2) > 0:
                return True
            return 0 < reach**2 < MAX_SQUARED_REACH and quadratic.is_positive(radius, reach**2)

        return is_safe


class _Quadratic:
    """A quadratic in u under b exp(s/2) + c₀ + g·u + uᵀHu/2 + rest, where s = uᵀSu.

    Its multipliers are carried from one radius to the next. Any values of them give a true bound.
    """

    def __init__(
        self, b: float, c0: float, g: Array, H: Array, M: Array, S: Array, norm: float
    ) -> None:
        self.b, self.c0, self.g, self.H, self.M, self.S, self.norm = b, c0, g, H, M, S, norm
        self.worst = -np.sign(g) if norm != 2 else -g / (np.linalg.norm(g) or 1.0)
        self.least_remainder = 0.2 * np.linalg.eigvalsh(M)[-1] * (1 if norm == 2 else len(g))
        # A box lies in every ellipsoid Σ w_j u_j² ≤ Σ w_j. With w = |g| that is exact for g·u.
        self.weights = np.abs(g) / (np.abs(g).mean() or 1.0) + 0.1

    def is_positive(self, radius: float, top: float) -> bool:
        """Whether the bound is positive for all |u| ≤ `radius`, where s is at most `top`."""
        s = top * _GRID
        tail = np.exp(s) * gammainc(2, s) / 9 * (1 + 1e-12)
        # |rest| ≤ (η uᵀMu + tail/η)/2 for every η > 0, with equality at the worst u for this one.
        remainder = max(self.worst @ self.M @ self.worst, self.least_remainder)
        eta = np.sqrt(tail[-1] / remainder) / radius
        radial = self.b * np.exp(s / 2) - tail / (2 * eta)
        slope = (radial[-1] - radial[0]) / top
        # Between points of the grid only the convex term can sag under its chord.
        sag = max(self.b, 0) * np.exp(top / 2) * s[1] ** 2 / 32
        constant = self.c0 + (radial - slope * s).min() - sag
        H = self.H - eta * self.M + 2 * slope * self.S
        for _ in range(1 if self.norm == 2 else REWEIGHTINGS):
            axes = np.ones(len(H)) if self.norm == 2 else np.sqrt(self.weights.sum() / self.weights)
            least, u = quadratic_bound(self.g * axes * radius, H * np.outer(axes, axes) * radius**2)
            self.worst = (u * axes).clip(-1, 1)
            self.weights = self.weights * np.abs(u * axes).clip(0.5, 2) ** 0.5
            if constant + least > 0:
                return True
        return False


def quadratic_bound(g: Array, H: Array) -> tuple[float, Array]:
    """A lower bound on g·u + uᵀHu/2 over |u| ≤ 1, by weak duality, and a u that nearly meets it."""
    values, vectors = np.linalg.eigh(H)
    g, size = g @ vectors, np.abs(values).max() + np.linalg.norm(g)
    least = max(-values[0], 0) + 1e-9 * size
    multiplier = max((np.abs(g) - values).max(), least)
    for _ in range(4):  # Newton's method on the secular equation; any multiplier gives a bound
        u = g / (values + multiplier)
        length = np.linalg.norm(u)
        if length <= 1:
            break
        multiplier += (length - 1) * length**2 / (u @ (u / (values + multiplier)))
    u = -g / (values + multiplier)
    return (g @ u - multiplier) / 2 - 8 * len(g) * EPS * size, vectors @ u
