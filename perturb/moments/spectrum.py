"""How far noise moves a Gram matrix's eigenvalues, leading eigenspace and alignment."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import eigh, eigvalsh, norm
from scipy.sparse.linalg import eigsh

from perturb._checks import Array, as_count, as_labels
from perturb._parallel import Seed, root_seed, run_tasks, stream
from perturb._plotting import BLUE, GREY, VERMILION, draw
from perturb._results import Tabular
from perturb.expectations.base import Expectations
from perturb.expectations.memory import require_room
from perturb.kernels.base import Kernel, expectations_of
from perturb.moments.gram import GramMoments, as_sides
from perturb.noise import NoiseLike, NoisyRows

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_NEIGHBOURS = 50  # eigenvalues below the leading ones that keep their own gap; the rest share one
_LARGEST_ENTRY = 1e70  # the standard error of a mean square takes fourth powers
_BATCH = 25  # draws in one task
_LANCZOS_ROWS = 300  # from here on, a few eigenvectors are cheaper than a dense decomposition
_STEP = 0.1  # in standard deviations, the scale on which the noise has smoothed the mean


@dataclass(frozen=True, eq=False, repr=False)
class GramSpectrum(Tabular):
    """The root mean square change that noise makes in each quantity, three ways.

    Attributes
    ----------
    quantity : tuple of str
        "eigenvalue 1", "eigenvalue 2", ..., "eigenspace" and, with labels, "alignment". The
        eigenspace's change is the root mean square sine of its angles to the clean one.
    clean : array, one value a quantity
        The value without noise.
    bound : array
        Never less than the true change: Weyl's, Davis and Kahan's and Dunkl and Williams's
        inequalities, applied to the moments.
    estimate : array
        From perturbation theory about the expected matrix. It can fall on either side.
    shift : array
        The estimated mean change, with its sign. For the eigenspace, the part due to the drift.
    measured, stderr : arrays
        The change in Monte Carlo draws, and its standard error. NaN with no draws.
    draws : int
        The number of Monte Carlo draws.
    """

    quantity: tuple[str, ...]
    clean: Array
    bound: Array
    estimate: Array
    shift: Array
    measured: Array
    stderr: Array
    draws: int

    def to_frame(self) -> "pd.DataFrame":
        """Return one line for each quantity, with the arrays above as its columns."""
        import pandas as pd

        return pd.DataFrame({name: value for name, value in vars(self).items() if name != "draws"})

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the bounds and estimates beside Monte Carlo."""
        return draw(plot_spectrum, ax, self.to_frame())

    def __repr__(self) -> str:
        table = self.to_frame().to_string(index=False, float_format="{:.4g}".format)
        return f"GramSpectrum: root mean square changes, measured on {self.draws} draws\n{table}"


def gram_spectrum(
    kernel: Kernel,
    X: ArrayLike,
    noise: NoiseLike,
    *,
    y: ArrayLike | None = None,
    components: int = 3,
    draws: int = 100,
    rng: Seed = None,
    n_jobs: int | None = None,
) -> GramSpectrum:
    """Bound, estimate and measure how far noise moves the spectrum of the Gram matrix.

    Parameters
    ----------
    kernel : kernel
        One of perturb's, one of scikit-learn's Gaussian-process kernels, or a function ``k(X, Y)``.
    X : array of shape (n, d)
        The true rows.
    noise : GaussianNoise, or a standard deviation
        The noise to add, in the units of `X`.
    y : array of shape (n,), optional
        Class labels, for the alignment <K, T> / (|K| |T|). With c classes, T is 1 within a class
        and −1/(c − 1) between classes.
    components : int
        How many of the largest eigenvalues to follow. Their vectors span the leading eigenspace.
    draws : int
        Monte Carlo draws. With 0, only the moments are used.
    rng : int or Generator, optional
        Seeds the draws.
    n_jobs : int, optional
        As in joblib. The result does not depend on it.

    Returns
    -------
    GramSpectrum
    """
    expectations = expectations_of(kernel)
    rows = as_sides(X, noise)[0].require_gaussian("noise")
    n, p = len(rows), as_count(components, "components")
    if p >= n:
        raise ValueError(f"components must be less than the number of rows, {n}, not {p}")
    if as_count(draws, "draws", least=0) == 1:
        raise ValueError("draws must be 0, or at least 2 for a standard error")
    seed = root_seed(rng)
    require_room(n, n, matrices=14)
    classes = None if y is None else _as_classes(y, n)
    moments = GramMoments(expectations.method(rows, rows), expectations, rows, rows)
    if not moments.clean.any():
        raise ValueError("the Gram matrix of X is zero, so it has no spectrum to move: check X")
    if (largest := max(np.abs(moments.mean).max(), moments.variance.max() ** 0.5)) > _LARGEST_ENTRY:
        raise ValueError(
            f"the Gram matrix reaches {largest:.3g}, so the variance of its spectrum is too large "
            "for 64-bit floats: rescale X and its noise, or lower the kernel's gamma or degree"
        )

    values, vectors = _leading(moments.clean, p + 1)
    basis, target = vectors[:, :p], _target(classes, n)
    clean = np.r_[values[:p], 0, _alignment(moments.clean, target)]
    bound = _bounds(moments, values, clean[-1])
    expected, spread = _estimates(expectations, rows, moments, basis, target)
    shift = expected - clean
    estimate = np.hypot(shift, spread)
    estimate[p] = min(estimate[p], 1)

    tasks = [(expectations, rows, basis, classes, seed, k, draws) for k in range(0, draws, _BATCH)]
    measured = stderr = np.full_like(clean, np.nan)
    if draws:
        squares = (np.vstack(run_tasks(_sample, tasks, n_jobs=n_jobs)) - clean) ** 2
        measured = np.sqrt(squares.mean(axis=0))
        stderr = squares.std(axis=0, ddof=1) / draws**0.5 / np.where(measured > 0, 2 * measured, 1)

    names = (*(f"eigenvalue {k + 1}" for k in range(p)), "eigenspace", "alignment")
    kept = slice(-1 if y is None else None)
    return GramSpectrum(
        names[kept],
        clean[kept],
        bound[kept],
        estimate[kept],
        shift[kept],
        measured[kept],
        stderr[kept],
        draws,
    )


def _as_classes(y: ArrayLike, n: int) -> Array:
    classes = np.unique(as_labels(y, n), return_inverse=True)[1]
    if not classes.any():
        raise ValueError("y has one class, and alignment needs two or more: leave y out")
    return classes


def _target(classes: Array | None, n: int) -> Array:
    """The ideal Gram matrix, of norm 1. Without labels it is 0, and so is every alignment."""
    if classes is None:
        return np.zeros((n, n))
    target = np.where(classes[:, None] == classes, 1.0, -1 / classes.max())
    return target / norm(target)


def _alignment(matrix: Array, target: Array) -> float:
    return float(np.vdot(matrix, target) / norm(matrix.ravel()))


def _leading(matrix: Array, count: int) -> tuple[Array, Array]:
    """The largest eigenvalues, in falling order, and their vectors."""
    # Asked for a subset, LAPACK can return too few when eigenvalues coincide.
    values, vectors = eigh(matrix, driver="evd")
    return values[::-1][:count], vectors[:, ::-1][:, :count].copy()


def _sine(basis: Array, other: Array) -> float:
    """The root mean square sine of the angles between two spaces."""
    return float(norm(other - basis @ (basis.T @ other)) / basis.shape[1] ** 0.5)


def _sample(
    expectations: Expectations,
    rows: NoisyRows,
    basis: Array,
    classes: Array | None,
    seed: int,
    first: int,
    draws: int,
) -> Array:
    """The quantities in a batch of draws."""
    n, p = basis.shape
    target = _target(classes, n)
    samples = []
    for number in range(first, min(first + _BATCH, draws)):
        rng = stream(seed, number)
        noisy = rows.sample(rng)
        matrix = expectations.value(noisy, noisy)
        if n >= max(_LANCZOS_ROWS, 30 * p):
            values, vectors = eigsh(matrix, p, which="LA", v0=rng.standard_normal(n), tol=1e-12)
        else:
            values, vectors = _leading(matrix, p)
        samples.append([*np.sort(values)[::-1], _sine(basis, vectors), _alignment(matrix, target)])
    return np.array(samples)


def _bounds(moments: GramMoments, values: Array, alignment: float) -> Array:
    p = len(values) - 1
    fluctuation = moments.variance.sum() ** 0.5
    frobenius = np.hypot(norm(moments.drift.ravel()), fluctuation)
    spectral = min(np.abs(eigvalsh(moments.drift)).max() + fluctuation, frobenius)
    push, gap = 2 * min(spectral, frobenius / p**0.5), values[p - 1] - values[p]
    turn = min(2 * frobenius / norm(moments.clean.ravel()), 1 + abs(alignment))
    return np.r_[np.full(p, spectral), push / gap if push < gap else 1, turn]


def _estimates(
    expectations: Expectations, rows: NoisyRows, moments: GramMoments, basis: Array, target: Array
) -> tuple[Array, Array]:
    """Each quantity's estimated mean, and its spread about that."""
    (n, p), mean = basis.shape, moments.mean
    values, vectors = _leading(mean, p + _NEIGHBOURS)
    size = np.hypot(norm(mean.ravel()), moments.variance.sum() ** 0.5)
    alignment = np.vdot(mean, target) / size
    gradient = (target - alignment * mean / size) / size
    noise = fluctuation_of(expectations, rows, mean, moments.variance, vectors, p, gradient)

    couplings = noise.couplings
    if len(values) < n:
        couplings = np.vstack([couplings, (noise.totals - couplings.sum(axis=0)).clip(0)])
        values = np.r_[values, (np.trace(mean) - values.sum()) / (n - len(values))]
    pushes, leaks = np.transpose([_repulsion(values, couplings[:, k], k, p) for k in range(p)])

    expected = np.r_[values[:p] + pushes, _sine(basis, vectors[:, :p]), alignment]
    return expected, np.sqrt(np.r_[couplings.diagonal(), leaks.mean(), noise.overlap])


def _repulsion(values: Array, couplings: Array, k: int, p: int) -> tuple[float, float]:
    """How far other levels push eigenvalue k, and the share of its vector that leaves the top p.

    The lower levels lift it by the t that solves t = Σ coupling / (gap + t). That is second-order
    perturbation theory when the gaps are wide, and stays finite when they close.
    """
    levels = np.flatnonzero(couplings)
    upper, lower = levels[levels < k], levels[levels > k]
    gaps = np.abs(values - values[k])
    lift = couplings[lower].sum() ** 0.5
    for _ in range(50):  # each round at least halves the error of log t
        lift = (couplings[lower] @ (lift / (gaps[lower] + lift))) ** 0.5
    drop = couplings[upper] / (gaps[upper] / 2 + np.hypot(gaps[upper] / 2, couplings[upper] ** 0.5))
    outside = lower[lower >= p]
    odds = (couplings[outside] / (gaps[outside] + lift) ** 2).sum()
    return lift - drop.sum(), odds / (1 + odds)


@dataclass(frozen=True)
class Fluctuation:
    """Variances for orthonormal vectors u_l, the first p of them leading, and a matrix W."""

    couplings: Array  # Var(u_lᵀ F u_k), shape (vectors, p)
    totals: Array  # E |F u_k|², shape (p,)
    overlap: float  # Var <W, F>


def fluctuation_of(
    expectations: Expectations,
    rows: NoisyRows,
    mean: Array,
    variance: Array,
    vectors: Array,
    p: int,
    weights: Array,
) -> Fluctuation:
    """Estimate how F couples the columns of `vectors`, and how it overlaps symmetric `weights`.

    Write row i's noise as Σ_a z_ia r_ia with z standard normal. The fluctuation F = K' − E K' is
    expanded in Hermite polynomials of z, which needs none of its n⁴ covariances. The coefficients
    of z_ia and (z_ia² − 1)/√2 are derivatives of the mean along r_ia, and carry the correlation of
    entries that share a row. Whatever variance they leave is treated as independent between
    entries, which makes the results estimates.
    """
    leading = vectors[:, :p]
    couplings, totals, overlap = np.zeros((vectors.shape[1], p)), np.zeros(p), 0.0
    explained = np.zeros_like(variance)
    for G in _coefficients(expectations, rows, mean):
        pushed = G @ vectors
        ahead = pushed[:, :p]
        couplings += (vectors**2).T @ ahead**2 + (pushed**2).T @ leading**2
        couplings += 2 * (vectors * pushed).T @ (leading * ahead)
        overlap += 4 * np.square(np.einsum("ij,ij->i", weights, G)).sum()
        totals += (ahead**2).sum(axis=0) + 2 * G.diagonal() @ (ahead * leading)
        totals += np.einsum("ij,ij->i", G, G) @ leading**2
        explained += G**2

    explained += explained.T + np.diag(2 * explained.diagonal())
    rest = (variance - explained).clip(0)
    totals += rest.sum(axis=0) @ leading**2
    np.fill_diagonal(rest, rest.diagonal() / 2)  # the sums below count each entry with its mirror
    couplings += (vectors**2).T @ rest @ leading**2
    for k, vector in enumerate(leading.T):
        products = vectors * vector[:, None]
        couplings[:, k] += np.einsum("il,il->l", products, rest @ products)
    return Fluctuation(couplings.clip(0), totals, overlap + 2 * float(np.vdot(weights**2, rest)))


def _coefficients(expectations: Expectations, rows: NoisyRows, mean: Array) -> Iterator[Array]:
    """Matrices G such that F holds Σ_i ξ_i (e_i G_iᵀ + G_i e_iᵀ), the ξ uncorrelated and unit."""
    if not expectations.has_means(rows):  # a difference of sampled means needs the same draws
        mean = expectations.pairs(rows, rows).mean
        np.fill_diagonal(mean, expectations.diagonal(rows).mean)
    for axis in np.eye(rows.X.shape[1]):
        step = _STEP * rows.colour(np.broadcast_to(axis, rows.X.shape))
        if not step.any():
            continue
        changes = []
        for sign in (1, -1):
            moved = rows.around(rows.X + sign * step)
            change = expectations.pairs(moved, rows).mean - mean
            np.fill_diagonal(change, (expectations.diagonal(moved).mean - mean.diagonal()) / 2)
            changes.append(change)
        yield (changes[0] - changes[1]) / (2 * _STEP)
        yield (changes[0] + changes[1]) / (2**0.5 * _STEP**2)


def plot_spectrum(ax: "Axes", frame: "pd.DataFrame") -> None:
    """Draw the table of `gram_spectrum`, with eigenvalues as shares of the largest clean one."""
    eigenvalue = frame["quantity"].str.startswith("eigenvalue")
    unit = np.where(eigenvalue, frame["clean"][eigenvalue].abs().max() or 1.0, 1.0)
    bound, estimate, measured, stderr = (
        frame[column].astype(float) / unit for column in ("bound", "estimate", "measured", "stderr")
    )
    places = np.arange(len(frame))
    ax.plot(bound, places, "<", color=VERMILION, label="bound")
    ax.plot(estimate, places, "o", color=BLUE, fillstyle="none", markersize=9, label="estimate")
    if measured.notna().any():
        label = "Monte Carlo, ±2 standard errors"
        ax.errorbar(measured, places, xerr=2 * stderr, fmt=".", color=GREY, label=label)
    if (bound > 0).all():
        ax.set_xscale("log")
    ax.set_yticks(places, frame["quantity"])
    ax.set_ylim(len(frame) - 0.5, -0.5)
    ax.set_xlabel("Root mean square change (eigenvalues: as a share of the largest)")
    ax.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
