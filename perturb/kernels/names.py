"""The built-in kernels, by the names that the command line and `derive` take."""

from perturb.kernels.base import Kernel
from perturb.kernels.laplacian import Laplacian
from perturb.kernels.linear import Linear
from perturb.kernels.matern import Matern
from perturb.kernels.polynomial import Polynomial
from perturb.kernels.rational_quadratic import RationalQuadratic
from perturb.kernels.rbf import RBF

FAMILIES: dict[str, type[Kernel]] = {
    "rbf": RBF,
    "linear": Linear,
    "poly": Polynomial,
    "laplacian": Laplacian,
    "matern": Matern,
    "rq": RationalQuadratic,
}
