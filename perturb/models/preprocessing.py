"""The steps before a kernel, as the affine map to expect when they are fitted on noisy rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from perturb._checks import Array
from perturb.models.fitting import UnsupportedModel, apply_steps, dense, fit_steps
from perturb.models.frames import FrameLayout, as_given
from perturb.noise import AffineMap, NoisyRows
from perturb.noise.designs import antithetic

_FITTED_COPIES = 16
_MAX_NONLINEARITY = 1e-5  # of an output's spread; single precision stays under it
_MAX_LEAK = 0.25  # components' worth of the kept subspace that changes from draw to draw
_ROWS_PER_LEAK = 1500  # a fit to few rows swings further with its subspace, so it is allowed less


@dataclass(frozen=True)
class Preprocessing:
    """A pipeline's transformers, unfitted. `layout` is that of a data frame that they are given."""

    steps: list[Any]
    layout: FrameLayout | None = None

    @property
    def is_known(self) -> bool:
        """Whether every step has a closed form. These are linear, and favour no axes."""
        return all(type(step) in (StandardScaler, PCA) for step in self.steps)

    def expected_map(self, rows: NoisyRows) -> AffineMap:
        """The map to expect from a noisy copy of `rows`. For clean rows it is the exact one."""
        if not self.steps:
            return AffineMap()
        first, *rest = self.steps
        if type(first) is StandardScaler:
            affine = standardisation(rows, with_mean=first.with_mean, with_std=first.with_std)
        elif type(first) is PCA:
            affine = _projection(first, rows)
        else:
            affine = _linear_step(first, rows, self.layout)
        if not rest:
            return affine
        return affine.then(Preprocessing(rest).expected_map(rows.mapped(affine)))

    def is_linear_on(self, X: Array, points: Array) -> bool:
        """Whether the steps, fitted on `X`, are one affine map at the `points` too."""
        try:
            _read_map(self.steps, X, self.layout, points)
        except UnsupportedModel:
            return False
        return True

    def has_unstable_components(self, rows: NoisyRows, *, axes_matter: bool) -> bool:
        """Whether noise may keep a PCA from giving the same model in each draw.

        `axes_matter` if a rotation or a reflection of the steps' output could change the model.
        """
        for place, step in enumerate(self.steps):
            if type(step) is PCA:
                if axes_matter or not Preprocessing(self.steps[place + 1 :]).is_known:
                    return True
                met = rows.mapped(Preprocessing(self.steps[:place], self.layout).expected_map(rows))
                if _leak(step, met) > min(_MAX_LEAK, len(rows) / _ROWS_PER_LEAK):
                    return True
        return False


def standardisation(rows: NoisyRows, *, with_mean: bool = True, with_std: bool = True) -> AffineMap:
    """What `StandardScaler` does. Noise adds (1 − 1/n) Σ_kk to the variance of feature k."""
    n, mean = len(rows), rows.X.mean(axis=0)
    centre = mean if with_mean else 0.0
    if not with_std:
        return AffineMap(centre)
    variance = rows.X.var(axis=0) + (1 - 1 / n) * rows.var.mean(axis=0)
    # scikit-learn leaves alone a feature that is constant up to rounding.
    rounding = (n * np.finfo(float).eps * mean) ** 2
    return AffineMap(centre, np.sqrt(np.where(variance > rounding, variance, 1.0)))


# Principal components


def _projection(pca: PCA, rows: NoisyRows) -> AffineMap:
    """What `PCA` does: it projects on the leading eigenvectors of Cov X + the mean of the Σ_i."""
    if rows.is_clean:  # its own solver may be a randomised one
        fitted = clone(pca).fit(rows.X.copy())
        variances, axes, kept = fitted.explained_variance_, fitted.components_.T, None
    else:
        variances, axes, kept = _spectrum(pca, rows)
    # The floor is scikit-learn's, for a component with no variance.
    scale = np.sqrt(variances[:kept]).clip(np.finfo(float).eps) if pca.whiten else 1.0
    return AffineMap(rows.X.mean(axis=0), matrix=axes[:, :kept] / scale)


def _spectrum(pca: PCA, rows: NoisyRows) -> tuple[Array, Array, int]:
    """The expected variances, largest first; their axes; and how many are kept."""
    n, d = rows.X.shape
    noise = rows.weighted_covariance(np.full(n, 1 / n))
    variances, axes = np.linalg.eigh(np.cov(rows.X, rowvar=False).reshape(d, d) + noise)
    variances, axes, wanted = variances[::-1].clip(0), axes[:, ::-1], pca.n_components
    # scikit-learn makes each axis's largest entry positive.
    axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(d)])
    if wanted is not None and 0 < wanted < 1:
        wanted = np.searchsorted(variances.cumsum(), wanted * variances.sum(), "right") + 1
    return variances, axes, int(min(n, d) if wanted is None else wanted)


def _leak(pca: PCA, rows: NoisyRows) -> float:
    """A kept axis i turns towards a dropped one j by the angle C_ij / (λ_i − λ_j).

    With s the noise's share of each λ, Var C_ij is (λ_i s_j + s_i λ_j − s_i s_j) / n.
    """
    variances, axes, kept = _spectrum(pca, rows)
    noise = rows.mean_noise_around(rows.X).quadratic_forms(axes.T)[0]
    signal = (variances - noise).clip(0)
    swing = np.outer(variances[:kept], noise[kept:]) + np.outer(noise[:kept], signal[kept:])
    eigengaps, moves = np.subtract.outer(variances[:kept], variances[kept:]), swing > 0
    return float(np.sum(swing[moves] / (len(rows) * eigengaps**2 + 4 * swing)[moves]))


# Any other step


def _linear_step(step: Any, rows: NoisyRows, layout: FrameLayout | None) -> AffineMap:
    """A transformer that turns out to be a fixed linear map, or to scale each feature alone.

    A scaler is fitted on a few fixed noisy copies of the rows, and its maps are averaged.
    """
    clean, d = _read_map([step], rows.X, layout, rows.X), rows.X.shape[1]
    if rows.is_clean:
        return clean
    maps: list[AffineMap] = []
    half = np.random.default_rng(0).standard_normal((_FITTED_COPIES // 2, *rows.X.shape))
    for X in map(rows.copies, antithetic(half)):
        affine = _read_map([step], X, layout)
        if not maps and _is_near(affine(rows.X), clean(rows.X)):
            return clean
        used = affine.slopes(d) != 0
        if used.sum(axis=0).max() > 1 or not np.array_equal(used, clean.slopes(d) != 0):
            raise _not_linear(step, "learns from the rows how to mix or pick features")
        maps.append(affine)
    image = np.mean([affine(clean.centre) for affine in maps], axis=0)
    slopes = np.mean([affine.slopes(d) for affine in maps], axis=0)
    return AffineMap.through(clean.centre, image, slopes)


def _read_map(
    steps: list[Any], X: Array, layout: FrameLayout | None, points: Array | None = None
) -> AffineMap:
    """Fit clones, read their slopes by moving one feature at a time, and check any `points`."""
    centre, d = X.mean(axis=0), X.shape[1]
    # Halfway to the farther end of each feature's range, since a step may clip beyond it.
    up, down = X.max(axis=0) - centre, X.min(axis=0) - centre
    reach = np.where(np.ptp(X, axis=0) > 0, np.where(up > -down, up, down) / 2, 1.0)
    probes = np.vstack([centre, centre + np.diag(reach), X[:0] if points is None else points])
    try:
        fit_steps(steps := clone(steps), as_given(X, layout), None)
        moved = np.asarray(dense(apply_steps(steps, as_given(probes, layout))), dtype=float)
    except (TypeError, ValueError, LookupError) as error:
        raise _not_linear(steps[0], f"could not be read as one ({error})") from None
    affine = AffineMap.through(centre, moved[0], (moved[1 : d + 1] - moved[0]) / reach[:, None])
    if points is not None and not _is_near(affine(points), moved[d + 1 :]):
        raise _not_linear(steps[0], "is not linear")
    return affine


def _is_near(found: Array, expected: Array) -> bool:
    if found.shape != expected.shape:
        return False
    size = np.ptp(expected, axis=0)
    return bool((np.abs(found - expected) <= _MAX_NONLINEARITY * (size + 1e-6 * size.max())).all())


def _not_linear(step: Any, fault: str) -> UnsupportedModel:
    return UnsupportedModel(
        "only scalers, PCA and fixed linear maps may come before the estimator, "
        f"and {type(step).__name__} {fault}"
    )
