"""Affine maps of rows: what scalers and PCA do to them."""

from dataclasses import dataclass, replace

import numpy as np

from perturb._checks import Array


@dataclass(frozen=True, eq=False)
class AffineMap:
    """x → ((x − centre) / scale) @ matrix + offset, under which Gaussian noise stays Gaussian.

    With no `matrix` each feature is mapped alone, and uncorrelated noise stays uncorrelated.
    """

    centre: float | Array = 0.0  # (d,)
    scale: float | Array = 1.0  # (d,)
    matrix: Array | None = None  # (d, new features)
    offset: float | Array = 0.0  # (new features,)

    @staticmethod
    def through(point: float | Array, image: Array, slopes: Array) -> "AffineMap":
        """The map that takes `point` to `image`, with `slopes` of shape (d, new features)."""
        is_diagonal = slopes.shape[0] == slopes.shape[1] == np.count_nonzero(slopes)
        if is_diagonal and slopes.diagonal().all():
            return AffineMap(point, 1 / slopes.diagonal(), offset=image)
        return AffineMap(point, matrix=slopes, offset=image)

    def __call__(self, X: float | Array) -> Array:
        """Map rows of shape (..., d)."""
        scaled = np.subtract(X, self.centre) / self.scale
        return (scaled if self.matrix is None else scaled @ self.matrix) + self.offset

    def slopes(self, d: int) -> Array:
        """The linear part as a matrix, shape (d, new features)."""
        return (np.eye(d) if self.matrix is None else self.matrix) / np.reshape(self.scale, (-1, 1))

    def then(self, second: "AffineMap") -> "AffineMap":
        """This map followed by `second`."""
        if self.matrix is None:
            centre = self.centre + self.scale * (second.centre - self.offset)
            return replace(second, centre=centre, scale=self.scale * second.scale)
        width = self.matrix.shape[1]
        offset = second(np.broadcast_to(self.offset, width))
        return replace(self, matrix=self.matrix @ second.slopes(width), offset=offset)
