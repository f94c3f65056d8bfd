"""`flip_radius`: the smallest measurement error that changes a row's label, between two bounds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from perturb._checks import Array, as_labels, as_rows, columns_of
from perturb._parallel import one_blas_thread
from perturb._plotting import BLUE, VERMILION, Axes, draw, percent
from perturb._progress import counted
from perturb._results import Tabular
from perturb.noise.base import as_spread, check_feature_order, check_shape, feature_names
from perturb.sensitivity.attack import nearest_flip
from perturb.sensitivity.certificate import Prover
from perturb.sensitivity.fitted import FittedClassifier, Neighbourhood

MAX_FEATURES = 2000  # for a kernel that is not linear, whose proof decomposes d × d matrices
_BLOCK = 256  # rows that the model predicts at once
# An example lies on the boundary to rounding, so it is pushed out until the model agrees.
_PUSHES = 1 + np.array([1e-8, 1e-6, 1e-4, 1e-2, 1, 100])


@dataclass(frozen=True, eq=False, repr=False)
class FlipRadius(Tabular):
    """For each of n rows, bounds on the smallest change that alters the model's label.

    Attributes
    ----------
    lower : array of shape (n,)
        Proved: no change up to this size alters the label.
    upper : array of shape (n,)
        The size of the smallest change found that does, or infinity if none was found.
    examples : array of shape (n, d), or a data frame if X is one
        The rows so changed, as confirmed by the model's ``predict``. NaN where none was found.
    labels, new_labels : arrays of shape (n,)
        The model's label for each row, and for its example (the same, where there is none).
    method : str
        How `lower` is proved. "exact" for a linear model, where the bounds meet; "hyperplanes" for
        a linear `SVC` of more than two classes; "expansion" for the RBF kernel; "norm", which is
        looser, for other built-in kernels. With "none" there is no proof, and `lower` is 0.
    norm : float
        2 or infinity.
    is_scaled : bool
        Whether sizes are in multiples of a `scale`, and not in the units of X.
    """

    lower: Array
    upper: Array
    examples: Any
    labels: Array
    new_labels: Array
    method: str
    norm: float
    is_scaled: bool

    def to_frame(self) -> pd.DataFrame:
        """Return `label`, `lower`, `upper` and `new_label` for each row."""
        bounds = {"lower": self.lower, "upper": self.upper}
        return pd.DataFrame({"label": self.labels, **bounds, "new_label": self.new_labels})

    def plot(self, ax: "Axes | None" = None, *, y: ArrayLike | None = None) -> "Axes":
        """Draw certified accuracy against the radius. Without `y`, every label counts as right."""
        is_right = True if y is None else as_labels(y, len(self.labels)) == self.labels
        bounds = np.sort(np.where(is_right, [self.lower, self.upper], -1.0))
        radii = np.linspace(0, 1.05 * bounds[np.isfinite(bounds)].max(initial=0) or 1.0, 400)
        certified, not_flipped = (1 - np.searchsorted(each, radii) / len(each) for each in bounds)
        size = "Euclidean norm" if self.norm == 2 else "largest coordinate"
        unit = "multiples of the scale" if self.is_scaled else "units of X"

        def lines(ax: "Axes") -> None:
            ax.fill_between(radii, certified, not_flipped, color=BLUE, alpha=0.12, linewidth=0)
            ax.plot(radii, not_flipped, "--", color=VERMILION, label="At most: no flip found")
            ax.plot(radii, certified, color=BLUE, label="At least: certified")
            ax.set(xlabel=f"Radius ({size}, in {unit})", xlim=(0, radii[-1]), ylim=(0, 1.02))
            ax.set_ylabel("Rows that keep their label" if y is None else "Worst-case accuracy")
            ax.yaxis.set_major_formatter(percent())
            ax.legend(frameon=False)

        return draw(lines, ax)

    def __repr__(self) -> str:
        return (
            f"FlipRadius({len(self.lower)} rows, median between {np.median(self.lower):.3g} and "
            f"{np.median(self.upper):.3g}, norm={self.norm:g}, method={self.method!r})"
        )


def flip_radius(
    model: Any, X: ArrayLike, *, norm: float = 2, scale: ArrayLike | None = None
) -> FlipRadius:
    """Bracket, for each row, the smallest change in its values that alters the model's label.

    Parameters
    ----------
    model : fitted classifier
        `SVC`, `LinearSVC` or `LogisticRegression`, alone or in a pipeline after scikit-learn's
        scalers and `PCA`, with any number of classes.
    X : array of shape (n, d)
        The rows. The proof is for rows in double precision.
    norm : 2 or numpy.inf
        A change's size is its Euclidean norm, or its largest coordinate.
    scale : float, or array of shape (d,) or (n, d), optional
        The unit of each value's change, such as its error bar. 0 holds the value fixed. By default
        changes are in the units of X.

    Returns
    -------
    FlipRadius
    """
    fitted, rows, columns = FittedClassifier(model), as_rows(X), columns_of(X)
    if isinstance(norm, str) or norm not in (2, np.inf):
        raise ValueError(f"norm must be 2 or np.inf, not {norm!r}")
    if not fitted.is_linear and rows.shape[1] > MAX_FEATURES:
        raise ValueError(f"X may have up to {MAX_FEATURES:,} features, unless the kernel is linear")
    scales = as_spread(1.0 if scale is None else scale, "scale")
    check_shape(scales, "size", rows, "scale")
    check_feature_order(feature_names(scale), columns, "scale")
    scales = np.broadcast_to(scales, rows.shape)

    def as_given(values: Array) -> Any:
        return values if columns is None else pd.DataFrame(values, columns=columns)

    def predict(values: Array) -> Array:
        blocks = np.array_split(values, -(-len(values) // _BLOCK))  # a step may write to its input
        return np.concatenate([model.predict(as_given(block.copy())) for block in blocks])

    labels, prover = predict(rows), Prover(fitted)
    codes = np.searchsorted(fitted.classes, labels)
    lower, moves = np.full(len(rows), np.inf), np.zeros(rows.shape)
    with one_blas_thread():
        for i in counted(range(len(rows)), len(rows)):
            near = Neighbourhood(fitted, rows[i], scales[i], norm, codes[i])
            if near.slopes.any():  # or no change reaches the model
                if (move := nearest_flip(near)) is not None:
                    moves[i, scales[i] > 0] = move
                lower[i] = prover.radius(near, float(np.linalg.norm(moves[i], norm)) or np.inf)
    examples, new_labels = np.full(rows.shape, np.nan), labels.copy()
    for push in _PUSHES:
        tried = rows + push * moves * scales
        found = predict(tried)
        is_first = (found != labels) & (new_labels == labels)
        examples[is_first], new_labels[is_first] = tried[is_first], found[is_first]
    moves = np.divide(examples - rows, scales, out=np.zeros(rows.shape), where=scales > 0)
    upper = np.where(new_labels == labels, np.inf, np.linalg.norm(moves, norm, axis=1))
    given = as_given(examples).set_axis(X.index) if isinstance(X, pd.DataFrame) else examples
    return FlipRadius(
        lower, upper, given, labels, new_labels, prover.method, float(norm), scale is not None
    )
