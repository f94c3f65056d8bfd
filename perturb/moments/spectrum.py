"""How far noise moves a Gram matrix's eigenvalues, leading eigenspace and alignment."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import eigh, eigvalsh, norm
from scipy.sparse.linalg import eigsh

from perturb._checks import Array, as_count, as_labels
from perturb._parallel import Seed, root_seed, run_tasks, stream
from perturb._plotting import BLUE, GREY, VERMILION, Axes, draw
from perturb._results import Tabular
from perturb.expectations.base import Expectations
from perturb.expectations.memory import require_room
from perturb.kernels.base import Kernel
from perturb.moments.fluctuation import fluctuation_of
from perturb.moments.gram import GramMoments, gram_moments
from perturb.moments.statistics import centred
from perturb.noise import NoiseLike, NoisyRows

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = "quantity", "clean", "bound", "estimate", "shift", "measured", "stderr", "method"
_MAX_MIXING = 0.2  # the share of an eigenvector that may turn, for perturbation theory to hold
_NEIGHBOURS = 50  # eigenvalues below the leading ones that keep their own gap; the rest share one
MAX_ENTRY = 1e70  # the standard error of a mean square takes fourth powers
_BATCH = 25  # draws in one task
_LANCZOS_ROWS = 300  # from here on, a few eigenvectors are cheaper than a dense decomposition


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
        inequalities, applied to the moments. They are loose, so only `to_frame()` and
        ``plot(bounds=True)`` show them.
    estimate : array
        From perturbation theory about the expected matrix, where that holds. It can fall on either
        side.
    shift : array
        The estimated mean change, with its sign. For the eigenspace, the part due to the drift.
    measured, stderr : arrays
        The change in Monte Carlo draws, and its standard error. NaN with no draws.
    method : array of str
        Where `estimate` and `shift` are from: "perturbation", or else "monte-carlo" if the noise
        mixes the eigenvectors too much for that. With no draws, those are "unreliable".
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
    method: Array
    draws: int
    _components: int

    def to_frame(self) -> "pd.DataFrame":
        """Return one line for each quantity, with the arrays above as its columns."""
        import pandas as pd

        return pd.DataFrame({name: getattr(self, name) for name in _COLUMNS})

    def _shown(self) -> "pd.DataFrame":
        return self.to_frame().drop(columns="bound")

    def plot(self, ax: "Axes | None" = None, *, bounds: bool = False) -> "Axes":
        """Plot the estimates of perturbation theory beside Monte Carlo, and any `bounds`."""
        return draw(_plot, ax, self, bounds)

    def __repr__(self) -> str:
        table = self._shown().to_string(index=False, float_format="{:.4g}".format)
        return f"GramSpectrum: root mean square changes, measured on {self.draws} draws\n{table}"


def gram_spectrum(
    kernel: Kernel,
    X: ArrayLike,
    noise: NoiseLike,
    *,
    y: ArrayLike | None = None,
    components: int = 3,
    centre: bool = False,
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
    centre : bool
        Whether to centre each matrix in feature space, as kernel PCA does: K becomes HKH, with
        H = I − 11ᵀ/n. So does T, which gives the centred alignment.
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
    moments = gram_moments(kernel, X, noise)
    expectations, rows = moments._entries.kernel, moments._entries.a.require_gaussian("noise")
    n, p = len(rows), as_count(components, "components")
    if not isinstance(centre, bool | np.bool_):
        raise TypeError(f"centre must be True or False, not {centre!r}")
    if p >= n - centre:
        rank = f"the number of rows less one, {n - 1}" if centre else f"the number of rows, {n}"
        raise ValueError(f"components must be less than {rank}, not {p}")
    if as_count(draws, "draws", least=0) == 1:
        raise ValueError("draws must be 0, or at least 2 for a standard error")
    seed = root_seed(rng)
    require_room(n, n, matrices=14)
    space = _Space(n, bool(centre), None if y is None else _as_classes(y, n))
    gram = space.view(moments.clean)
    if not gram.any():
        raise ValueError("the Gram matrix of X is zero, so it has no spectrum to move: check X")
    if (largest := max(np.abs(moments.mean).max(), moments.variance.max() ** 0.5)) > MAX_ENTRY:
        raise ValueError(
            f"the Gram matrix reaches {largest:.3g}, so the variance of its spectrum is too large "
            "for 64-bit floats: rescale X and its noise, or lower the kernel's gamma or degree"
        )

    values, vectors = space.leading(gram, p + 1)
    basis = vectors[:, :p]
    clean = np.r_[values[:p], 0, _alignment(gram, space.target())]
    bound = _bounds(gram, space.view(moments.drift), moments.variance, values, clean[-1])
    expected, spread, is_mixed = _estimates(moments, basis, space)
    shift = expected - clean
    estimate = np.hypot(shift, spread)
    estimate[p] = min(estimate[p], 1)

    measured = stderr = np.full_like(clean, np.nan)
    if draws:
        batches = (range(draws)[first : first + _BATCH] for first in range(0, draws, _BATCH))
        tasks = [(expectations, rows, basis, space, seed, numbers) for numbers in batches]
        changes = np.vstack(run_tasks(_sample, tasks, n_jobs=n_jobs)) - clean
        measured = np.sqrt(np.mean(changes**2, axis=0))
        of_squares = np.std(changes**2, axis=0, ddof=1) / draws**0.5
        stderr = of_squares / np.where(measured, 2 * measured, 1)
        estimate = np.where(is_mixed, measured, estimate)
        shift[:p] = np.where(is_mixed, changes.mean(axis=0), shift)[:p]

    names = (*(f"eigenvalue {k + 1}" for k in range(p)), "eigenspace", "alignment")
    method = np.where(is_mixed, "monte-carlo" if draws else "unreliable", "perturbation")
    columns: list[Any] = [names, clean, bound, estimate, shift, measured, stderr, method]
    kept = (column[: -1 if y is None else None] for column in columns)
    return GramSpectrum(**dict(zip(_COLUMNS, kept, strict=True)), draws=draws, _components=p)


def _as_classes(y: ArrayLike, n: int) -> Array:
    classes = np.unique(as_labels(y, n), return_inverse=True)[1]
    if not classes.any():
        raise ValueError("y has one class, and alignment needs two or more: leave y out")
    return classes


@dataclass(frozen=True, eq=False)
class _Space:
    """Where the eigenvectors lie: among all vectors, or those that sum to 0 if `is_centred`."""

    n: int
    is_centred: bool
    classes: Array | None

    def view(self, matrix: Array) -> Array:
        return centred(matrix) if self.is_centred else matrix

    def target(self) -> Array:
        """The ideal Gram matrix, of norm 1. Without labels it is 0, and so is every alignment."""
        if self.classes is None:
            return np.zeros((self.n, self.n))
        is_same = self.classes[:, None] == self.classes
        target = self.view(np.where(is_same, 1.0, -1 / self.classes.max()))
        return target / norm(target)

    def leading(self, matrix: Array, count: int) -> tuple[Array, Array]:
        """The largest eigenvalues of a `view`, in falling order, and their vectors."""
        if self.is_centred:  # the constant vector goes to the bottom, to be left out
            matrix, count = matrix - 2 * norm(matrix.ravel()) / self.n, min(count, self.n - 1)
        # Asked for a subset, LAPACK can return too few when eigenvalues coincide.
        values, vectors = eigh(matrix, driver="evd")
        return values[::-1][:count], vectors[:, ::-1][:, :count].copy()


def _alignment(matrix: Array, target: Array) -> float:
    return float(np.vdot(matrix, target) / norm(matrix.ravel()))


def _sine(basis: Array, other: Array) -> float:
    """The root mean square sine of the angles between two spaces."""
    return float(norm(other - basis @ (basis.T @ other)) / basis.shape[1] ** 0.5)


def _sample(
    kernel: Expectations, rows: NoisyRows, basis: Array, space: _Space, seed: int, numbers: range
) -> Array:
    """The quantities in a batch of draws."""
    n, p = basis.shape
    target = space.target()
    samples = []
    for number in numbers:
        rng = stream(seed, number)
        noisy = rows.sample(rng)
        matrix = space.view(kernel.value(noisy, noisy))
        if n >= max(_LANCZOS_ROWS, 30 * p):
            values, vectors = eigsh(matrix, p, which="LA", v0=rng.standard_normal(n), tol=1e-12)
        else:
            values, vectors = space.leading(matrix, p)
        samples.append([*np.sort(values)[::-1], _sine(basis, vectors), _alignment(matrix, target)])
    return np.array(samples)


def _bounds(clean: Array, drift: Array, variance: Array, values: Array, alignment: float) -> Array:
    p = len(values) - 1
    fluctuation = variance.sum() ** 0.5  # centring is a projection, so it can only lower this
    frobenius = np.hypot(norm(drift.ravel()), fluctuation)
    spectral = min(np.abs(eigvalsh(drift)).max() + fluctuation, frobenius)
    push, gap = 2 * min(spectral, frobenius / p**0.5), values[p - 1] - values[p]
    turn = min(2 * frobenius / norm(clean.ravel()), 1 + abs(alignment))
    return np.r_[np.full(p, spectral), push / gap if push < gap else 1, turn]


def _estimates(moments: GramMoments, basis: Array, space: _Space) -> tuple[Array, ...]:
    """Each quantity's estimated mean, its spread about that, and whether the theory fails."""
    (n, p), mean, target = basis.shape, space.view(moments.mean), space.target()
    values, vectors = space.leading(mean, p + _NEIGHBOURS)
    squares, lost = moments.variance.sum(), np.zeros(p)
    if space.is_centred:  # what F does along the constant vector is projected away
        along = fluctuation_of(moments, np.c_[np.full(n, n**-0.5), vectors[:, :p]], 1, target)
        squares = max(squares - 2 * along.totals[0] + along.couplings[0, 0], 0)
        lost = along.couplings[1:, 0]
    size = np.hypot(norm(mean.ravel()), squares**0.5)
    alignment = np.vdot(mean, target) / size
    noise = fluctuation_of(moments, vectors, p, (target - alignment * mean / size) / size)

    couplings, left_out = noise.couplings, n - space.is_centred - len(values)
    if left_out:
        couplings = np.vstack([couplings, (noise.totals - lost - couplings.sum(axis=0)).clip(0)])
        values = np.r_[values, (np.trace(mean) - values.sum()) / left_out]
    pushes, leaks = np.transpose([_repulsion(values, couplings[:, k], k, p) for k in range(p)])

    expected = np.r_[values[:p] + pushes, _sine(basis, vectors[:, :p]), alignment]
    # The squared sine of the angle by which each eigenvector turns towards each of the others.
    turns = couplings / np.where(couplings, (values[:, None] - values[:p]) ** 2 + couplings, 1)
    is_mixed = turns.sum(axis=0) - turns.diagonal() > _MAX_MIXING
    spread = np.sqrt(np.r_[couplings.diagonal(), leaks.mean(), noise.overlap])
    return expected, spread, np.r_[is_mixed, turns[p:].sum(axis=0).max() > _MAX_MIXING, False]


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


def _plot(ax: "Axes", spectrum: GramSpectrum, bounds: bool) -> None:
    """Eigenvalues are shown as shares of the largest clean one."""
    places, p = np.arange(len(spectrum.quantity)), spectrum._components
    unit = np.where(places < p, np.abs(spectrum.clean[:p]).max() or 1.0, 1.0)
    if bounds:
        ax.plot(spectrum.bound / unit, places, "<", color=VERMILION, label="bound")
    estimate = np.where(spectrum.method == "perturbation", spectrum.estimate / unit, np.nan)
    ax.plot(estimate, places, "o", color=BLUE, fillstyle="none", markersize=9, label="estimate")
    if spectrum.draws:
        label, reach = "Monte Carlo, ±2 standard errors", 2 * spectrum.stderr / unit
        ax.errorbar(spectrum.measured / unit, places, xerr=reach, fmt=".", color=GREY, label=label)
    if bounds and spectrum.bound.all():
        ax.set_xscale("log")
    else:
        ax.set_xlim(left=0)
    ax.set_yticks(places, spectrum.quantity)
    ax.set_ylim(len(places) - 0.5, -0.5)
    ax.set_xlabel("Root mean square change (eigenvalues: as a share of the largest)")
    ax.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
