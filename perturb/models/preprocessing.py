"""The steps before a kernel, each as the affine map to expect when it is fitted on noisy rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeAlias

import numpy as np
from sklearn.base import clone
from sklearn.decomposition import PCA

from perturb._checks import Array
from perturb.models.discrepancy import Discrepancy, NonlinearStep
from perturb.models.fitting import apply_steps, dense, fit_steps
from perturb.models.frames import FrameLayout, as_given
from perturb.noise import AffineMap, NoisyRows
from perturb.noise.designs import antithetic

# Gives noisy copies of the training and scored rows, shape (any, d). They are drawn only if needed.
NoisyPoints: TypeAlias = Callable[[], Array]

_FITTED_COPIES = 16
_MAX_NONLINEARITY = 1e-5  # of an output's spread; single precision stays under it
_MAX_LEAK = 0.25  # components' worth of the kept subspace that changes from draw to draw
_MIN_AXIS_COSINE = 0.9  # between a principal axis in one draw and the expected one
_STEP_FAILURES = (TypeError, ValueError, LookupError)


class Preprocessing(Protocol):
    """An affine map that is learnt from the training rows."""

    def expected_map(self, rows: NoisyRows) -> AffineMap:
        """The map to expect from a noisy copy of `rows`. For clean rows it is the exact one."""

    def discrepancies(
        self, rows: NoisyRows, points: NoisyPoints, *, axes_matter: bool
    ) -> list[Discrepancy]:
        """Why that map may not stand for what the step does in single draws.

        `axes_matter` if a rotation or reflection of its output could change the model.
        """
        return []


@dataclass(frozen=True)
class Standardisation(Preprocessing):
    """What `StandardScaler` does. Noise adds (1 − 1/n) Σ_kk to the variance of feature k."""

    with_mean: bool = True
    with_std: bool = True

    def expected_map(self, rows: NoisyRows) -> AffineMap:
        n, mean = len(rows), rows.X.mean(axis=0)
        centre = mean if self.with_mean else 0.0
        if not self.with_std:
            return AffineMap(centre)
        variance = rows.X.var(axis=0) + (1 - 1 / n) * rows.var.mean(axis=0)
        # scikit-learn leaves alone a feature that is constant up to rounding.
        rounding = (n * np.finfo(float).eps * mean) ** 2
        return AffineMap(centre, np.sqrt(np.where(variance > rounding, variance, 1.0)))


@dataclass(frozen=True)
class PrincipalComponents(Preprocessing):
    """What `PCA` does: it projects on the leading eigenvectors of Cov X + the mean of the Σ_i."""

    pca: PCA

    def expected_map(self, rows: NoisyRows) -> AffineMap:
        if rows.is_clean:  # its own solver may be a randomised one
            return LinearStep(self.pca).expected_map(rows)
        variances, axes, kept = self._spectrum(rows)
        # The floor is scikit-learn's, for a component with no variance.
        scale = np.sqrt(variances[:kept]).clip(np.finfo(float).eps) if self.pca.whiten else 1.0
        return AffineMap(rows.X.mean(axis=0), matrix=axes[:, :kept] / scale)

    def discrepancies(
        self, rows: NoisyRows, points: NoisyPoints, *, axes_matter: bool
    ) -> list[Discrepancy]:
        if rows.is_clean:
            return []
        if self._leak(rows) > _MAX_LEAK:
            return [Discrepancy.UNSTABLE_COMPONENTS]
        return [Discrepancy.UNSTABLE_AXES] if axes_matter and self._axes_turn(rows) else []

    def _leak(self, rows: NoisyRows) -> float:
        """A kept axis i turns towards a dropped one j by the angle C_ij / (λ_i − λ_j).

        With s the noise's share of each λ, Var C_ij is (λ_i s_j + s_i λ_j − s_i s_j) / n.
        """
        variances, axes, kept = self._spectrum(rows)
        noise = rows.mean_noise_around(rows.X).quadratic_forms(axes.T)[0]
        signal = (variances - noise).clip(0)
        swing = np.outer(variances[:kept], noise[kept:]) + np.outer(noise[:kept], signal[kept:])
        eigengaps, moves = np.subtract.outer(variances[:kept], variances[kept:]), swing > 0
        return float(np.sum(swing[moves] / (len(rows) * eigengaps**2 + 4 * swing)[moves]))

    def _axes_turn(self, rows: NoisyRows) -> bool:
        _, axes, kept = self._spectrum(rows)
        drawn = (self._spectrum(NoisyRows.clean(X))[1] for X in _fixed_copies(rows))
        return any(np.vecdot(axes.T, one.T)[:kept].min() < _MIN_AXIS_COSINE for one in drawn)

    def _spectrum(self, rows: NoisyRows) -> tuple[Array, Array, int]:
        """The expected variances, largest first; their axes; and how many are kept."""
        n, d = rows.X.shape
        noise = rows.weighted_covariance(np.full(n, 1 / n))
        variances, axes = np.linalg.eigh(np.cov(rows.X, rowvar=False).reshape(d, d) + noise)
        variances, axes, wanted = variances[::-1].clip(0), axes[:, ::-1], self.pca.n_components
        # scikit-learn makes each axis's largest entry positive.
        axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(d)])
        if wanted is not None and 0 < wanted < 1:
            wanted = np.searchsorted(variances.cumsum(), wanted * variances.sum(), "right") + 1
        return variances, axes, int(min(n, d) if wanted is None else wanted)


@dataclass(frozen=True)
class LinearStep(Preprocessing):
    """Any transformer that turns out to be a fixed linear map, or to scale each feature alone.

    A scaler is fitted on a few fixed noisy copies of the rows, and its maps are averaged.
    """

    step: Any
    layout: FrameLayout | None = None

    def expected_map(self, rows: NoisyRows) -> AffineMap:
        (clean, is_linear), d = self._read(rows.X), rows.X.shape[1]
        if not is_linear(rows.X):
            raise _not_linear(self.step, "is not linear")
        if rows.is_clean:
            return clean
        maps: list[AffineMap] = []
        for X in _fixed_copies(rows):
            affine = self._read(X)[0]
            if not maps and _is_near(affine(rows.X), clean(rows.X)):
                return clean
            used = affine.slopes(d) != 0
            if used.sum(axis=0).max() > 1 or not np.array_equal(used, clean.slopes(d) != 0):
                raise _not_linear(self.step, "learns from the rows how to mix or pick features")
            maps.append(affine)
        image = np.mean([affine(clean.centre) for affine in maps], axis=0)
        slopes = np.mean([affine.slopes(d) for affine in maps], axis=0)
        return AffineMap.through(clean.centre, image, slopes)

    def discrepancies(
        self, rows: NoisyRows, points: NoisyPoints, *, axes_matter: bool
    ) -> list[Discrepancy]:
        is_linear = self._read(rows.X)[1]
        return [] if is_linear(np.vstack([rows.X, points()])) else [Discrepancy.NONLINEAR_STEP]

    def _read(self, X: Array) -> tuple[AffineMap, Callable[[Array], bool]]:
        """Fit a clone, and read its slopes by moving one feature at a time.

        The function says whether the clone follows that map on some rows.
        """
        centre = X.mean(axis=0)
        # Halfway to the farther end of each feature's range, since a step may clip beyond it.
        up, down = X.max(axis=0) - centre, X.min(axis=0) - centre
        reach = np.where(np.ptp(X, axis=0) > 0, np.where(up > -down, up, down) / 2, 1.0)
        steps = [clone(self.step)]

        def transform(points: Array) -> Array:
            return np.asarray(dense(apply_steps(steps, as_given(points, self.layout))), dtype=float)

        try:
            fit_steps(steps, as_given(X, self.layout), None)
            moved = transform(np.vstack([centre, centre + np.diag(reach)]))
        except _STEP_FAILURES as error:
            raise _not_linear(self.step, f"could not be read as one ({error})") from None
        affine = AffineMap.through(centre, moved[0], (moved[1:] - moved[0]) / reach[:, None])

        def is_linear(points: Array) -> bool:
            try:
                return _is_near(affine(points), transform(points))
            except _STEP_FAILURES:
                return False

        return affine, is_linear


@dataclass(frozen=True)
class StepSequence(Preprocessing):
    """Steps in turn, each fitted on what the ones before it give."""

    steps: list[Preprocessing]

    def expected_map(self, rows: NoisyRows) -> AffineMap:
        whole = AffineMap()
        for step in self.steps:
            affine = step.expected_map(rows)
            whole, rows = whole.then(affine), rows.mapped(affine)
        return whole

    def discrepancies(
        self, rows: NoisyRows, points: NoisyPoints, *, axes_matter: bool
    ) -> list[Discrepancy]:
        found = []
        for place, step in enumerate(self.steps, start=1):
            later = self.steps[place:]
            matter = axes_matter or any(isinstance(other, LinearStep) for other in later)
            found += step.discrepancies(rows, points, axes_matter=matter)
            if found or not later:
                break
            affine = step.expected_map(rows)
            rows, points = rows.mapped(affine), partial(_mapped_points, affine, points)
        return found


def _mapped_points(affine: AffineMap, points: NoisyPoints) -> Array:
    return affine(points())


def _fixed_copies(rows: NoisyRows) -> Iterator[Array]:
    half = np.random.default_rng(0).standard_normal((_FITTED_COPIES // 2, *rows.X.shape))
    return map(rows.copies, antithetic(half))


def _is_near(found: Array, expected: Array) -> bool:
    if found.shape != expected.shape:
        return False
    size = np.ptp(expected, axis=0)
    return bool((np.abs(found - expected) <= _MAX_NONLINEARITY * (size + 1e-6 * size.max())).all())


def _not_linear(step: Any, fault: str) -> NonlinearStep:
    return NonlinearStep(
        "only scalers, PCA and fixed linear maps may come before the estimator, "
        f"and {type(step).__name__} {fault}"
    )
