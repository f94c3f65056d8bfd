"""A derivation whose results are in the points themselves, each with its own noise."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from perturb._checks import Array, as_floats
from perturb.noise import GaussianNoise, gaussian_rows
from perturb.symbolic.derivation import Derivation
from perturb.symbolic.evaluation import require_symbols
from perturb.symbolic.features import FeatureProduct, FeatureSum
from perturb.symbolic.verify.verification import Verification, verify_by_feature


@dataclass(frozen=True, eq=False, repr=False)
class PointDerivation(Derivation):
    """A `Derivation` under "diagonal" or "full" noise. Its symbols stand for arrays."""

    def evaluate(self, result: str, /, **values: Any) -> float:
        """Return a result as a number, for one point of each name. Impossible noise is refused."""
        arrays = {name: as_floats(x, name) for name, x in values.items()}
        with np.errstate(all="ignore"):
            value = self.to_function(result)(**arrays)
        if value.ndim:
            raise ValueError(f"evaluate takes one point of each name: use to_function({result!r})")
        self._checked_kernel(self.parameters | values)
        for name, array in arrays.items():
            if name.startswith("sigma_") and (array < 0).any():
                raise ValueError(f"{name} holds standard deviations, which cannot be negative")
            if name.startswith("Sigma_"):
                try:
                    gaussian_rows(np.zeros((1, len(array))), GaussianNoise(cov=array))
                except ValueError as error:
                    raise ValueError(f"{name} is not a covariance matrix: {error}") from None
        if not np.isfinite(value):
            raise ValueError(f"{result} is too large for 64-bit floats: rescale the points")
        return float(value)

    def to_function(self, result: str) -> Callable[..., Array]:
        """Return a result as a NumPy function. Features come last, and other axes broadcast."""
        expr = self._result(result)

        def function(**values: ArrayLike) -> Array:
            given = {
                name: np.asarray(x, dtype=float) for name, x in (self.parameters | values).items()
            }
            require_symbols(result, expr, given, self.symbols)
            d, shape = _shapes(given, self.parameters)
            if self.noise == "full":  # points become columns
                given |= {name: given[name][..., None] for name in given.keys() & set("xyz")}
            return _value(expr, given, d) + np.zeros(shape)

        return function

    def verify(self, **formulas: sp.Expr | str | float) -> Verification:
        """Judge your own formulas, written with ``sum(...)`` and ``prod(...)`` over features."""
        if self.noise == "full":
            raise ValueError(
                "verify has no algebra for matrices: judge the formula with noise='diagonal', "
                "and test it in numbers with to_function or check_moments"
            )
        self._require_formulas(formulas)
        return verify_by_feature(self.results, [*self.symbols], self.parameters, formulas)


def _shapes(given: dict[str, Array], parameters: dict[str, float]) -> tuple[int, tuple[int, ...]]:
    """The number of features, and the shape to which the other axes broadcast."""
    d = max(
        (x.shape[-1] for name, x in given.items() if x.ndim and name not in parameters), default=1
    )
    leading = []
    for name, array in given.items():
        ending = () if name in parameters else (d, d) if name.startswith("Sigma") else (d,)
        fits = array.shape[max(array.ndim - len(ending), 0) :] == ending
        if not fits and not (name.startswith("sigma") and array.shape[-1:] in ((), (1,))):
            raise ValueError(
                f"{name} has shape {array.shape}: with {d} features, it must end in {ending}"
            )
        leading.append(array.shape[: max(array.ndim - len(ending), 0)])
    return d, np.broadcast_shapes(*leading)


def _value(expr: sp.Basic, given: dict[str, Array], d: int) -> Any:
    """Work out an expression. Matrices keep their two axes last."""

    def parts() -> list[Any]:
        return [_value(part, given, d) for part in expr.args]

    match expr:
        case sp.Symbol() | sp.MatrixSymbol():
            return np.float64(d) if expr.name == "d" else given[expr.name]
        case FeatureSum() | FeatureProduct():
            # A parameter is the same for every feature.
            inside = given | {
                name: x[..., None] for name, x in given.items() if not _is_by_feature(name)
            }
            terms = _value(expr.args[0], inside, d) + np.zeros(d)
            return terms.sum(axis=-1) if isinstance(expr, FeatureSum) else terms.prod(axis=-1)
        case sp.Identity():
            return np.eye(int(parts()[0]))
        case sp.BlockMatrix():
            blocks = np.broadcast_arrays(*(_value(block, given, d) for block in expr.blocks))
            width = expr.blockshape[1]
            return np.block([[*blocks[i : i + width]] for i in range(0, len(blocks), width)])
        case sp.MatMul():
            factor, matrices = expr.as_coeff_matrices()
            product = reduce(np.matmul, (_value(matrix, given, d) for matrix in matrices))
            return np.asarray(_value(factor, given, d))[..., None, None] * product
        case sp.Inverse():
            return np.linalg.inv(parts()[0])
        case sp.Transpose():
            return parts()[0].mT
        case sp.Trace():
            return np.linalg.trace(parts()[0])
        case sp.matrices.expressions.matexpr.MatrixElement():
            return parts()[0][..., 0, 0]
        case sp.Pow(base=sp.Determinant(arg=matrix)):  # the determinant alone may overflow
            return np.exp(float(expr.exp) * np.linalg.slogdet(_value(matrix, given, d)).logabsdet)
        case sp.Add():
            return sum(parts())
        case sp.Mul():
            return reduce(np.multiply, parts())
        case sp.Pow():
            return np.power(*parts())
        case sp.exp():
            return np.exp(*parts())
    names = sorted(expr.free_symbols, key=str)  # a number, or a function of the parameters
    return sp.lambdify(names, expr, ["scipy", "numpy"])(*(given[x.name] for x in names)) + 0.0


def _is_by_feature(name: str) -> bool:
    return name in ("x", "y", "z") or name.startswith("sigma_")
